"""Ed25519 signatures, which travel inside the package.

What is signed is a listing of the unpacked tree, so the signature can be one of the files.
"""

import base64
import hashlib
import io
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from apkg_tools.errors import PackageError
from apkg_tools.layout import SIGNATURE_FILE, packed_name

Entry = tuple[str, str]  # a kind, and a file's digest or a link's target

FOLDER: Entry = ("folder", "")
_FORMAT = 1
_CONTEXT = b"apkg signature 1\n"  # a prefix, so that no signature made for another use verifies
_LARGEST_FILE = 2**14


def generate_keys(name: Path) -> tuple[Path, Path]:
    """Writes NAME.key and NAME.pub, and returns their paths."""
    private, public = Path(f"{name}.key"), Path(f"{name}.pub")
    for path in (private, public):
        if os.path.lexists(path):
            raise PackageError(f"{path} exists already. Choose another name, or move it away.")
    key = Ed25519PrivateKey.generate()
    pem = serialization.Encoding.PEM
    with open(private, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
    with public.open("xb") as file:
        file.write(
            key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
        )
    return private, public


def load_private_key(path: Path) -> Ed25519PrivateKey:
    key = _load_key(path, partial(serialization.load_pem_private_key, password=None))
    if not isinstance(key, Ed25519PrivateKey):
        raise _wrong_key(path, "unencrypted Ed25519 private", ".key")
    return key


def load_public_key(path: Path) -> Ed25519PublicKey:
    key = _load_key(path, serialization.load_pem_public_key)
    if not isinstance(key, Ed25519PublicKey):
        raise _wrong_key(path, "Ed25519 public", ".pub")
    return key


def fingerprint(key: Ed25519PublicKey) -> str:
    return f"ed25519:{hashlib.sha256(key.public_bytes_raw()).hexdigest()[:32]}"


def file_entry(path: Path, executable: bool) -> Entry:
    with path.open("rb") as content:
        return content_entry(content, executable)


def content_entry(content: io.BufferedIOBase, executable: bool) -> Entry:
    digest = hashlib.file_digest(content, "sha256").hexdigest()
    return ("executable" if executable else "file", f"sha256:{digest}")


def link_entry(target: str) -> Entry:
    return ("link", packed_name(target))


def sign_files(files: Mapping[str, Entry], key: Ed25519PrivateKey) -> bytes:
    """The content of the signature file, for a package with these files and links."""
    folders = {str(parent): FOLDER for name in files for parent in PurePosixPath(name).parents[:-1]}
    signature = {
        "format": _FORMAT,
        "public_key": base64.b64encode(key.public_key().public_bytes_raw()).decode(),
        "signature": base64.b64encode(key.sign(_signed_message({**folders, **files}))).decode(),
    }
    return json.dumps(signature, indent=2).encode() + b"\n"


def find_signer(folder: Path) -> Ed25519PublicKey | None:
    """The key that signed a freshly unpacked package, if any. PackageError if it was altered."""
    if not os.path.lexists(folder / SIGNATURE_FILE):
        return None
    key, signature = _read_signature(folder / SIGNATURE_FILE)
    entries = dict(_entries(folder, ""))
    del entries[SIGNATURE_FILE]
    try:
        key.verify(signature, _signed_message(entries))
    except InvalidSignature as error:
        raise PackageError(
            "The package was altered after it was signed. Get a fresh copy from its author."
        ) from error
    return key


def verify_signature(unpacked_folder: Path, keys: Iterable[Ed25519PublicKey]) -> str:
    """The trusted signer's fingerprint. Call it before any file, even bytecode, is added."""
    signer = find_signer(unpacked_folder)
    if signer is None:
        raise PackageError("The package is not signed. Build it with `apkg build DIR --sign KEY`.")
    if signer not in list(keys):
        raise PackageError(
            f"The package is signed by {fingerprint(signer)}, which is not a trusted key. "
            "Sign it with a trusted key, or trust its author's public key."
        )
    return fingerprint(signer)


def _wrong_key(path: Path, kind: str, suffix: str) -> PackageError:
    fix = f"Give the {suffix} file that `apkg keygen NAME` makes."
    return PackageError(f"{path} is not an {kind} key. {fix}")


def _load_key(path: Path, parse: Callable[[bytes], object]) -> object:
    """The key in the file, or None if `parse` finds none."""
    try:
        with open(path, "rb") as file:
            return parse(file.read(_LARGEST_FILE))
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None
    except OSError as error:
        raise PackageError(f"{path}: {error.strerror}. `apkg keygen NAME` makes keys.") from error


def _read_signature(path: Path) -> tuple[Ed25519PublicKey, bytes]:
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(_LARGEST_FILE))
        if fields["format"] != _FORMAT:
            raise PackageError("The package's signature is in a newer format. Upgrade PAR.")
        key = Ed25519PublicKey.from_public_bytes(base64.b64decode(fields["public_key"]))
        return key, base64.b64decode(fields["signature"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise PackageError(
            "The package's signature is damaged. Get a fresh copy from its author."
        ) from error


def _entries(folder: Path, prefix: str) -> Iterator[tuple[str, Entry]]:
    for path in folder.iterdir():
        name, mode = prefix + path.name, path.lstat().st_mode
        if stat.S_ISLNK(mode):
            yield name, link_entry(os.readlink(path))
        elif stat.S_ISDIR(mode):
            yield name, FOLDER
            yield from _entries(path, name + "/")
        else:
            yield name, file_entry(path, bool(mode & stat.S_IXUSR))


def _signed_message(entries: Mapping[str, Entry]) -> bytes:
    listing = sorted([packed_name(name), *entry] for name, entry in entries.items())
    return _CONTEXT + json.dumps(listing, separators=(",", ":")).encode()
