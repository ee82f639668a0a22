import argparse
import gc
import os
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(prog="berth_interpreter")
    parser.add_argument("--port", type=int, default=49999)
    parser.add_argument("--home", type=Path, default="/home/user", help="where a context starts unless told")
    options = parser.parse_args()

    # matplotlib reads this as it is imported.
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    gc.disable()

    from . import kernels, launcher, server

    kernels.preload()
    # The collector would write to every object that it visits, and so unshare the pages.
    gc.freeze()
    gc.enable()
    launcher.run(lambda link: server.run(link, options.port, options.home), kernels.run)


main()
