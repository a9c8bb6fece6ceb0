"""Where a supervisor on this machine keeps its data, and the address at which it serves."""

import json
import os
from pathlib import Path

ENDPOINT_FILE = "endpoint.json"
_USUAL_URL = "http://127.0.0.1:8000"


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "par"


def supervisor_url() -> str:
    """The address that `par-supervisor deploy` would use, or the usual one if none is running."""
    if url := os.environ.get("PAR_URL"):
        return url.rstrip("/")
    try:
        folder = Path(os.environ.get("PAR_DATA_DIR") or default_data_dir())
        return str(json.loads((folder / ENDPOINT_FILE).read_text())["url"])
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):  # The last: no home folder.
        return _USUAL_URL
