"""The key that encrypts agents' secrets: where it comes from, and what it does to a value."""

import hmac
import os
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from par_supervisor.core.data_folder import DataFolder, write_private
from par_supervisor.core.errors import CannotServe
from par_worker.sandbox.paths import SHARED_MEMORY, library_paths

VARIABLE = "PAR_SECRETS_KEY"
_SHORTEST_KEY = 32
_LARGEST_FILE = 4096
_HOW_TO_MAKE = "Make one with: openssl rand -hex 32"
# A stored value is this byte, a random nonce, and then AES-256-GCM's output.
_FORMAT = b"\x01"
_NONCE_SIZE = 12


class Key:
    def __init__(self, text: str, source: str) -> None:
        self.source = source  # For messages.
        self.id = hmac.digest(text.encode(), b"par secrets: id", "sha256").hex()[:32]
        self._text = text
        self._cipher = AESGCM(hmac.digest(text.encode(), b"par secrets: key", "sha256"))

    @classmethod
    def generate(cls, path: Path) -> Self:
        key = cls(secrets.token_hex(32), str(path))
        key.save(path)
        return key

    def save(self, path: Path) -> None:
        write_private(path, f"{self._text}\n")

    def encrypt(self, agent: str, name: str, value: str) -> bytes:
        """The result decrypts only for this agent and name, so it can't be moved to another."""
        nonce = os.urandom(_NONCE_SIZE)
        owner = f"{agent}/{name}".encode()
        return _FORMAT + nonce + self._cipher.encrypt(nonce, value.encode(), owner)

    def decrypt(self, agent: str, name: str, stored: object) -> str | None:
        """None if the value was altered."""
        if not (isinstance(stored, bytes) and stored.startswith(_FORMAT)):
            return None
        nonce, encrypted = stored[1 : 1 + _NONCE_SIZE], stored[1 + _NONCE_SIZE :]
        try:
            return self._cipher.decrypt(nonce, encrypted, f"{agent}/{name}".encode()).decode()
        except (InvalidTag, ValueError):
            return None


@dataclass(frozen=True)
class Keys:
    given: list[Key]  # By the operator. The first encrypts; the others are earlier keys.
    own: Key | None  # The one that PAR made, in the data folder.

    @classmethod
    def read(cls, data: DataFolder, key_file: Path | None) -> Self:
        """Also takes the variable out of the environment, so that no child process inherits it."""
        text = os.environ.pop(VARIABLE, "").strip()
        if text and key_file:
            raise CannotServe(f"Give {VARIABLE} or --secrets-key-file, not both.")
        given = _parse(text, VARIABLE) if text else []
        if key_file and key_file.resolve() != data.secrets_key:
            given = _read_file(key_file, data)
        return cls(given, own_key(data))

    def find(self, key_id: str | None) -> Key | None:
        return next((key for key in (*self.given, self.own) if key and key.id == key_id), None)


def own_key(data: DataFolder) -> Key | None:
    """None if its file is missing or holds no key."""
    try:
        return _parse(_read_text(data.secrets_key), str(data.secrets_key))[0]
    except (FileNotFoundError, CannotServe):
        return None
    except OSError as error:
        raise CannotServe(f"Can't read {data.secrets_key}: {error.strerror}.") from None


def _read_file(path: Path, data: DataFolder) -> list[Key]:
    for folder in (*library_paths(), SHARED_MEMORY, str(data.workspaces), str(data.packages)):
        if path.resolve().is_relative_to(Path(folder).resolve()):
            raise CannotServe(
                f"Agents can read {folder}, so --secrets-key-file can't be there. "
                "Move it, such as to /etc/par/secrets.key."
            )
    try:
        return _parse(_read_text(path), str(path))
    except OSError as error:
        raise CannotServe(f"Can't read --secrets-key-file {path}: {error.strerror}.") from None


def _read_text(path: Path) -> str:
    with path.open("rb") as file:
        content = file.read(_LARGEST_FILE + 1)
    if len(content) > _LARGEST_FILE:
        raise CannotServe(f"{path} is too large to be a key. {_HOW_TO_MAKE}")
    return content.decode("utf-8-sig", errors="replace")


def _parse(text: str, source: str) -> list[Key]:
    written = text.replace(",", " ").split()
    if not written or not all(
        len(each) >= _SHORTEST_KEY and each.isascii() and each.isprintable() for each in written
    ):
        raise CannotServe(
            f"{source} must hold a key of {_SHORTEST_KEY} or more ASCII characters, with no space "
            f"or comma in it. {_HOW_TO_MAKE}"
        )
    return [Key(each, source) for each in written]
