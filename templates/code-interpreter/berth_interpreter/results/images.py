import functools
import os
from typing import Any

from IPython.display import display
from PIL import Image, ImageShow


def display_when_shown() -> None:
    """Pillow would sooner start a desktop's viewer, if some package has brought one."""
    ImageShow.register(ImageShow.IPythonViewer(), 0)


def display_when_saved() -> None:
    """An image that is saved to a path is a result too. matplotlib's `savefig` saves that way."""
    save = Image.Image.save

    @functools.wraps(save)
    def save_and_display(self: Image.Image, fp: Any, *arguments: Any, **options: Any) -> None:
        save(self, fp, *arguments, **options)
        if isinstance(fp, str | os.PathLike):
            display(self)

    Image.Image.save = save_and_display  # type: ignore[method-assign]
