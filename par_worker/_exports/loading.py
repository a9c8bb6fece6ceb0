"""Imports an agent's own code."""

import importlib
import importlib.machinery
import importlib.util
import sys
import zlib
from functools import reduce
from pathlib import Path
from typing import Any

from apkg_tools.layout import import_roots
from apkg_tools.manifest import Manifest


class LoadError(Exception):
    """The manifest and the code don't fit together."""


class AgentCode:
    def __init__(self, folder: Path) -> None:
        self.roots = [str(root) for root in import_roots(folder)]
        if sys.path[: len(self.roots)] != self.roots:
            sys.path[:0] = self.roots

    def import_all(self, manifest: Manifest) -> None:
        """Import each module that the worker itself will call into."""
        handlers = [export.handler for export in manifest.exports if export.kind == "function"]
        for reference in (*handlers, manifest.app, manifest.rest, manifest.grpc):
            if reference:
                self.resolve(reference)

    def resolve(self, reference: str) -> Any:
        """The object that `module:name` refers to."""
        module_name, _, attribute = reference.partition(":")
        top, dot, rest = module_name.partition(".")
        module = importlib.import_module(self._importable_name(top) + dot + rest)
        try:
            return reduce(getattr, attribute.split("."), module)
        except AttributeError:
            raise LoadError(
                f"agent.yaml names {reference}, but {module_name} has no {attribute!r}. "
                "Define it, or correct the name."
            ) from None

    def _importable_name(self, top: str) -> str:
        """Load the agent's module under an alias if another, such as `email`, holds its name."""
        loaded = sys.modules.get(top)
        own = importlib.machinery.PathFinder.find_spec(top, self.roots)
        if loaded is None or own is None or own.origin in (None, getattr(loaded, "__file__", "")):
            return top
        alias = f"{top}_{zlib.crc32(str(own.origin).encode()):08x}"
        if alias not in sys.modules:
            _import_as(alias, str(own.origin))
        return alias


def _import_as(name: str, path: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)  # An __init__.py makes a package.
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
