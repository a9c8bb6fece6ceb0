"""Says what to change when code that runs under plain Python fails for how a worker runs it."""

import os
import re
import threading
from collections.abc import Iterator

_MOST_CAUSES = 10
_MOST_WORDS = 100
_THREADS = (
    "A sync handler runs in a pool of threads, and its module was imported in the main thread. "
    "Make the object inside the handler, or make the handler `async def`."
)
_SQLITE = " Or connect with check_same_thread=False, and guard the connection with a lock."


def add_hint(error: BaseException) -> str:
    """Add the hint for this error as a note, which its traceback shows. Returns it, or ""."""
    for cause in _causes(error):
        if hint := _about_threads(cause) or _about_workdir(cause):
            if hint not in getattr(error, "__notes__", ()):
                error.add_note(hint)
            return hint
    return ""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_MOST_CAUSES):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _words(error: BaseException) -> list[str]:
    text = " ".join(part[:2000] for part in error.args if isinstance(part, str))
    return [word.rstrip(".") for word in re.findall(r"[\w./-]+", text)[:_MOST_WORDS]]


def _about_threads(error: BaseException) -> str | None:
    """An object that is tied to a thread names the one that it was wrongly used in."""
    is_sqlite = type(error).__module__ == "sqlite3"
    if not (is_sqlite or isinstance(error, RuntimeError)):
        return None
    pool = [each for each in threading.enumerate() if each.name.startswith("handler_")]
    names = {name for each in pool for name in (each.name, str(each.ident))}
    return _THREADS + _SQLITE * is_sqlite if names.intersection(_words(error)) else None


def _about_workdir(error: BaseException) -> str | None:
    """The error names a relative path that the package has, and the working directory lacks."""
    package = os.environ.get("AGENT_CODE_PATH")
    if not package or not isinstance(error, OSError | RuntimeError):
        return None
    named = getattr(error, "filename", None)
    for path in [os.fsdecode(named)] if isinstance(named, str | bytes) else _words(error):
        if path and not os.path.exists(path) and os.path.exists(os.path.join(package, path)):
            return (
                f"{path} is in the package, but the working directory is the workspace. Set "
                "`workdir: package` in agent.yaml, or build the path from `__file__`."
            )
    return None
