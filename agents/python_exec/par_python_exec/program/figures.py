"""Sends figures to the worker as PNG."""

import io
import sys
from collections.abc import Callable

from par_python_exec.program.frames import MAX_FRAME, PNG_SIGNATURE

# Set by the session loop. In a child process it stays None, and figures go nowhere.
send_png: Callable[[bytes], None] | None = None


class BackendChooser:
    """An import hook that finds nothing, but picks our backend just before pyplot loads.

    MPLBACKEND would also reach child processes, which can't import this package.
    """

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "matplotlib.pyplot":
            sys.modules["matplotlib"].use("module://par_python_exec.program.figure_backend")


def send_open_figures(result: object = None) -> None:
    """Sends and closes pyplot's figures, then sends `result` if it is any other picture."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
        for figure in figures:
            _send_picture(figure)
        if any(figure is result for figure in figures):
            return
    _send_picture(result)


def _send_picture(picture: object) -> None:
    png = _render(picture)
    if png is None or send_png is None:
        return
    if len(png) > MAX_FRAME:
        print("[A figure was too large to return. Lower its size or dpi.]", file=sys.stderr)
    else:
        send_png(png)


def _render(picture: object) -> bytes | None:
    module = sys.modules.get("matplotlib.figure")
    if module and isinstance(picture, module.Figure):
        buffer = io.BytesIO()
        picture.savefig(buffer, format="png", bbox_inches="tight")
        return buffer.getvalue()
    render = getattr(type(picture), "_repr_png_", None)  # the notebooks' convention, as in Pillow
    png = render(picture) if render else None
    return png if isinstance(png, bytes) and png.startswith(PNG_SIGNATURE) else None
