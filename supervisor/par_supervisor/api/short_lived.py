"""Keeps an answer's many short-lived objects from setting off a full garbage collection."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_USUAL = gc.get_threshold()[0]
_RAISED = 50_000
_holders = 0


@contextmanager
def many_short_lived_objects() -> Iterator[None]:
    """Collect garbage less often meanwhile. A full collection takes 150 ms with 2,000 agents."""
    global _holders
    _holders += 1
    gc.set_threshold(_RAISED)
    try:
        yield
    finally:
        _holders -= 1
        if not _holders:
            gc.set_threshold(_USUAL)
