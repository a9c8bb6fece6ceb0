"""Finds the import statement that would define a name."""

import importlib
import sys
from collections.abc import Collection

_ALIASES = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "plt": "import matplotlib.pyplot as plt",
    "dt": "import datetime as dt",
    "numpy": "import numpy",
    "pandas": "import pandas",
    "yaml": "import yaml",
    "BaseModel": "from pydantic import BaseModel",
    "AgentError": "from par_worker import AgentError",
    "Context": "from par_worker import Context",
}
# Modules that are safe to import and inspect here. If several have a name, the first wins.
_PROVIDERS = (
    *("collections", "typing", "pathlib", "datetime", "math", "itertools", "functools"),
    *("statistics", "dataclasses", "decimal", "fractions", "enum", "copy", "string", "heapq"),
    *("bisect", "random", "operator", "contextlib", "io", "uuid", "hashlib", "time", "csv"),
    *("json", "re", "textwrap", "abc", "zoneinfo"),
)


def imports_for(name: str, attributes: Collection[str], is_called: bool) -> list[str]:
    """Candidate imports for `name`, given the `attributes` that the code reads from it."""
    if name in _ALIASES:
        return [_ALIASES[name]]
    found = []
    if name in sys.stdlib_module_names and attributes and not is_called:
        module = importlib.import_module(name) if name in _PROVIDERS else None
        if module is None or all(hasattr(module, each) for each in attributes):
            found.append(f"import {name}")
    for provider in _PROVIDERS:
        module = importlib.import_module(provider)
        if name in getattr(module, "__all__", dir(module)) and not name.startswith("_"):
            value = getattr(module, name)
            if all(hasattr(value, each) for each in attributes) and callable(value) >= is_called:
                found.append(f"from {provider} import {name}")
    if not found and name in sys.stdlib_module_names and attributes:
        found.append(f"import {name}")  # One of the attributes is a mistake of its own.
    return found
