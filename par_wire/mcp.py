"""What the supervisor and the worker of an `mcp_server` agree on, and names that fit everywhere."""

import hashlib
import re
from collections.abc import Iterable

# Before the name of a tool's export, or of a relayed method, this asks for the server's own result.
# No export's name has a dot. The facts reported under this name alone describe the server.
RAW = ".mcp."
# The methods that are relayed, and the capability that a server must have for each.
RELAYED = {
    "resources/list": "resources",
    "resources/templates/list": "resources",
    "resources/read": "resources",
    "prompts/list": "prompts",
    "prompts/get": "prompts",
    "completion/complete": "completions",
}
# The error whose details are the server's own JSON-RPC `code` and `data`.
SERVER_ERROR = "mcp_error"

# An agent's name has no underscore, so in AGENT__EXPORT the first of these ends it.
SEPARATOR = "__"
EXPORT_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_LONGEST, _HASH = 64, 8


def plain_names(names: Iterable[str], valid: re.Pattern[str] = EXPORT_NAME) -> dict[str, str]:
    """Maps each name to a valid one of its own. One that is valid already stays as it is."""
    given = set(names)
    plain = {name: name for name in given if valid.fullmatch(name)}
    taken = set(plain)
    for name in sorted(given - taken):
        stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        choice = stem = stem if stem[:1].isalpha() else f"tool_{stem}"
        while choice in taken or len(choice) > _LONGEST:
            digest = hashlib.sha256(ascii((name, choice)).encode()).hexdigest()
            choice = f"{stem[: _LONGEST - _HASH - 1]}_{digest[:_HASH]}"
        taken.add(choice)
        plain[name] = choice
    return plain
