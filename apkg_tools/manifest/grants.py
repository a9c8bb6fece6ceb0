"""The keys that only an operator can set. A package can't, so they are no part of `Manifest`.

To add one, add a field to `Grants`.
"""

import posixpath
import re
from typing import Annotated

from pydantic import BaseModel, ConfigDict

from apkg_tools.manifest import record_of
from apkg_tools.manifest.front_door import read_origin, read_public_path
from apkg_tools.parsing.scalars import BOOLEAN, TEXT, matching
from apkg_tools.parsing.shapes import Key, ListOf, MapOf, Scalar


def split_mount(text: str) -> tuple[str, bool]:
    """A mount's path, and whether it is writable."""
    return text.removesuffix(":rw"), text.endswith(":rw")


def _mount(text: str) -> str:
    typed: str = TEXT.parse(text).strip()
    path, colon, mode = typed.rpartition(":")
    if not colon or "/" in mode:
        path, mode = typed, "ro"
    if mode not in ("ro", "rw"):
        raise ValueError(f"{mode!r} is not a mode. End the path with :rw, :ro or neither.")
    if not path.startswith("/"):
        fix = "Give the folder's full path on the supervisor's machine, like /srv/docs."
        raise ValueError(f"{text!r} is not an absolute path. {fix}")
    if ".." in path.split("/") or ":" in path:
        raise ValueError(f"{text!r} holds `..` or `:`. Give one plain path, like /srv/docs.")
    return posixpath.normpath(path) + (":rw" if mode == "rw" else "")


_MOUNT_NAME = matching(
    r"[A-Za-z][A-Za-z0-9_-]{0,63}", "a mount's name", "Use letters, digits, _ and -, like docs."
)
_MOUNTS = MapOf(Scalar(_mount, {"type": "string"}), "{docs: /srv/docs}", _MOUNT_NAME)
_split = re.compile(r"[^,\s]+").findall
_ORIGINS = ListOf(Scalar(read_origin, {"type": "string"}), "[https://app.example]", _split)
_PATHS = ListOf(Scalar(read_public_path, {"type": "string"}), "[/webhook, /ui/*]", _split)


class Grants(BaseModel):
    model_config = ConfigDict(frozen=True)

    anonymous: Annotated[bool, Key(BOOLEAN, "Whether a caller needs no token.")] = False
    cors: Annotated[list[str], Key(_ORIGINS, "Origins whose pages may call the agent.")] = []
    public: Annotated[list[str], Key(_PATHS, "Paths of the agent that need no token.")] = []
    mounts: Annotated[dict[str, str], Key(_MOUNTS, "Host folders, as PATH or PATH:rw.")] = {}
    auto_rollback: Annotated[bool, Key(BOOLEAN, "Whether PAR undoes an upgrade that fails.")] = (
        False
    )
    record_prompts: Annotated[
        bool, Key(BOOLEAN, "Whether model calls keep their request and reply.")
    ] = False


GRANTS = record_of(Grants)
