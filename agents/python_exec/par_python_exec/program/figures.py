"""Sends figures to the worker as PNG."""

import binascii
import contextlib
import io
import sys
from collections.abc import Callable

from par_python_exec.program.frames import MAX_FRAME, PNG_SIGNATURE

# Set by the session loop. In a child process it stays None, and figures go nowhere.
send_png: Callable[[bytes], None] | None = None
# What `display` has sent in this cell, so that a figure that is still open is not sent twice.
_sent: set[int] = set()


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
    pictures = []
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pictures = [pyplot.figure(number) for number in pyplot.get_fignums()]
        pyplot.close("all")
    if not any(figure is result for figure in pictures):
        pictures.append(result)
    displayed = set(_sent)
    for picture in pictures:
        if (png := render(picture)) and hash(png) not in displayed:
            send(png)
    _sent.clear()


def send_picture(picture: object) -> bool:
    return send(render(picture))


def send(png: bytes | None) -> bool:
    """False if there is no picture."""
    if png is None:
        return False
    _sent.add(hash(png))
    if len(png) > MAX_FRAME:
        print("[A figure was too large to return. Lower its size or dpi.]", file=sys.stderr)
    elif send_png is not None:
        send_png(png)
    return True


def render(picture: object) -> bytes | None:
    module = sys.modules.get("matplotlib.figure")
    if module and isinstance(picture, module.Figure):
        buffer = io.BytesIO()
        picture.savefig(buffer, format="png", bbox_inches="tight")
        return buffer.getvalue()
    method = getattr(type(picture), "_repr_png_", None)  # the notebooks' convention, as in Pillow
    return as_png(method(picture)) if method else None


def as_png(data: object) -> bytes | None:
    """By the same convention, it may be in base64, and may come with metadata."""
    if isinstance(data, tuple) and data:
        data = data[0]
    if isinstance(data, str):
        with contextlib.suppress(ValueError):
            data = binascii.a2b_base64(data)
    return data if isinstance(data, bytes) and data.startswith(PNG_SIGNATURE) else None
