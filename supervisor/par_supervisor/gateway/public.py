"""Requests for the paths that an agent's `public` opens to callers with no token."""

import re
from collections.abc import Mapping

from starlette.types import Scope

from par_supervisor.auth.policy import Policy

# A server that joins the Host and the path into a URL would take `x/admin?` for another path.
_PLAIN_HOST = re.compile(rb"[\w.:\[\]-]+")
# Some frameworks route by these in place of the path.
_NAMES_A_PATH = re.compile(rb"x.(original|rewrite).url")


def admit_to_public_path(
    policy: Policy, scope: Scope, headers: Mapping[bytes, bytes], name: str, path: bytes
) -> str | None:
    """The path, if it is public. Nothing else in the request can then choose another."""
    text = path.decode("latin-1")
    if not (policy.is_public(name, text) and _PLAIN_HOST.fullmatch(headers.get(b"host", b"none"))):
        return None
    scope["headers"] = [each for each in scope["headers"] if not _NAMES_A_PATH.fullmatch(each[0])]
    return text
