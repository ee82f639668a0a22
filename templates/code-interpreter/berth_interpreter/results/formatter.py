import contextlib
from typing import Any

import pandas
from IPython.core.formatters import DisplayFormatter
from matplotlib.figure import Figure

from ..lines import CHART_TYPE, DATA_TYPE
from .charts import chart_of
from .plain import columns, plain

JSON_TYPE = "application/json"


def _additions(value: object, formats: dict[str, Any]) -> dict[str, object]:
    if isinstance(value, pandas.DataFrame):
        return {DATA_TYPE: columns(value)}
    if isinstance(value, Figure):
        return {CHART_TYPE: plain(chart_of(value))}
    if JSON_TYPE in formats:
        return {JSON_TYPE: plain(formats[JSON_TYPE])}
    if isinstance(value, list | dict):
        return {JSON_TYPE: plain(value)}
    return {}


class Formatter(DisplayFormatter):
    """Adds `data` to a table, `chart` to a figure, and `json` to a list or a dict."""

    def format(self, obj: object, include: Any = None, exclude: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        formats, metadata = super().format(obj, include, exclude)
        if formats and not include:
            # A value that cannot be described, such as a list that holds itself, still has its other formats.
            with contextlib.suppress(Exception):
                formats.update(_additions(obj, formats))
        return formats, metadata
