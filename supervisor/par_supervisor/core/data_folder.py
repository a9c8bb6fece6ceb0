"""The data folder: its layout, its lock, and the files by which commands find the supervisor."""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import secrets
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

from apkg_tools.local_supervisor import ENDPOINT_FILE
from par_supervisor.core.errors import CannotServe
from par_wire.disk import write_atomically

TOKEN_PREFIX = "par_"
# A Unix socket's path holds about 104 bytes, and a worker's own part of it takes up to 24.
_LONGEST_SOCKET_FOLDER = 76
_NETWORK_DISKS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "9p", "ceph", "lustre", "gpfs"),
    *("fuse.glusterfs", "fuse.sshfs"),
}


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.database = self.root / "par.db"
        self.stamp = self.root / "store.json"
        self.admin_token = self.root / "admin-token"
        self.secrets_key = self.root / "secrets.key"
        self.endpoint = self.root / ENDPOINT_FILE
        # endpoint.json is renamed to this at a stop, so a start on a full disk can reuse its space.
        self._spare_endpoint = self.root / "endpoint.spare"
        self.packages = self.root / "packages"
        self.unclaimed = self.root / "unclaimed"
        self.environments = self.root / "environments"
        self.resolved = self.environments / "resolved"
        self.installs = self.root / "installs"
        self.workspaces = self.root / "workspaces"
        self.logs = self.root / "logs"
        self.cache = self.root / "cache"
        self.temp = self._scratch = self.root / "tmp"
        self.sockets = self._sockets_link = self.root / "run"
        # The commands' admin token for this run, so that PAR_ADMIN_TOKEN is never written to disk.
        self.local_token = new_token()

    def lock(self) -> None:
        """Take the folder's lock. The kernel drops it when this process ends, however it ends."""
        if not self.try_lock():
            raise CannotServe(
                f"Another supervisor is using {self.root}. Stop it, or give this one its own "
                "--data-dir and --port."
            )

    def try_lock(self) -> bool:
        try:
            self.root.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._lock = os.open(self.root / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            return False
        except OSError as error:
            raise CannotServe(
                f"Can't use {self.root} as the data folder: {error.strerror}. "
                "Choose another with --data-dir."
            ) from None
        return True

    def is_locked(self) -> bool:
        """Whether a supervisor is using the folder. To ask takes the lock for a moment."""
        try:
            with open(self.root / "lock") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def lock_is_lost(self) -> bool:
        """Test the lock by writing: Linux fails writes once an NFS server has taken it away."""
        try:
            os.pwrite(self._lock, b"%d\n" % time.time(), 0)
            os.fsync(self._lock)
            return not os.path.samestat(os.fstat(self._lock), os.stat(self.root / "lock"))
        except OSError as error:
            return error.errno in (errno.EIO, errno.ESTALE, errno.ENOENT)

    def identity(self) -> int:
        """A number that is the same in every run on this folder, and differs for any copy."""
        status = self.root.stat()
        digest = hashlib.sha256(f"{self.root} {status.st_ino}".encode(errors="replace")).digest()
        return int.from_bytes(digest[:4]) >> 2

    def prepare(self) -> None:
        """Make the folders, and clear away what an earlier run left."""
        # PAR deletes from its own folders, so it must not adopt someone's `tmp` or `packages`.
        ours = (self.packages, self.environments, self.temp, self._sockets_link, self.cache)
        if not self.database.exists() and any(path.exists() for path in ours):
            raise CannotServe(
                f"{self.root} holds other files and no PAR database. "
                "Give --data-dir a new or empty folder, or fill one with `par-supervisor restore`."
            )
        self.database.touch(mode=0o600)
        self.clean_up()
        self.make_folders()
        if on_network_disk(self.root):
            # Sockets and temporary files last one run, so they stay on this machine's quick disk.
            self.sockets = Path(tempfile.mkdtemp(prefix="par-run-", dir="/tmp"))
            self._sockets_link.symlink_to(self.sockets)
            self.temp = self.sockets / "tmp"
            self.temp.mkdir()
        elif len(os.fsencode(self.sockets)) <= _LONGEST_SOCKET_FOLDER:
            self.sockets.mkdir(mode=0o700)
        else:
            parent = os.environ.get("XDG_RUNTIME_DIR") or "/tmp"
            self.sockets = Path(tempfile.mkdtemp(prefix="par-run-", dir=parent))
            self._sockets_link.symlink_to(self.sockets)

    def make_folders(self) -> None:
        """Make those that are missing. Someone may delete one while the supervisor serves."""
        for folder in (
            *(self.packages, self.environments, self.resolved),
            *(self.workspaces, self.logs, self._scratch, self.temp),
        ):
            folder.mkdir(exist_ok=True, mode=0o700)

    def clean_up(self) -> None:
        with contextlib.suppress(OSError):
            self.endpoint.replace(self._spare_endpoint)
        self.endpoint.unlink(missing_ok=True)
        if self._sockets_link.is_symlink():
            if (elsewhere := self._sockets_link.readlink()).name.startswith("par-run-"):
                remove_tree(elsewhere)
            self._sockets_link.unlink()
        remove_tree(self._sockets_link)
        remove_tree(self._scratch)

    def scratch_path(self) -> Path:
        """An unused name on the data folder's own disk, cleared at the next start."""
        with contextlib.suppress(OSError):  # The caller meets the cause when it uses the path.
            self._scratch.mkdir(exist_ok=True, mode=0o700)
        return self._scratch / secrets.token_hex(8)

    def package_archive(self, digest: str) -> Path:
        return self.packages / digest.removeprefix("sha256:") / "package.apkg"

    def has_package(self, digest: str) -> bool:
        """Whether its archive is there, unaltered. This reads the whole file."""
        try:
            with self.package_archive(digest).open("rb") as file:
                return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}" == digest
        except FileNotFoundError:
            return False

    def load_admin_token(self) -> str:
        if not self.admin_token.exists():
            write_private(self.admin_token, new_token() + "\n")
        return self.admin_token.read_text().strip()

    def announce(self, url: str, certificate: Path | None, served: str = "") -> bool:
        """Tell commands where the supervisor is. False if the disk can't take that now.

        `served` is the certificate as it was at the start. Its file may be renewed before a reload.
        """
        trusted = certificate and str(certificate.resolve())
        record = {"format": 1, "url": url, "certificate": trusted, "token": self.local_token}
        record |= {"served": served} if served else {}
        try:
            # Written over the last run's, which needs no new room. It lasts one run, so no fsync.
            descriptor = os.open(self._spare_endpoint, os.O_WRONLY | os.O_CREAT, 0o600)
            with open(descriptor, "w") as file:
                file.write(json.dumps(record))
                file.truncate()
            self._spare_endpoint.replace(self.endpoint)
        except OSError:
            return False
        return True


@cache
def on_network_disk(folder: Path) -> bool:
    """Judged by the type of its mount, unless PAR_NETWORK_DISK gives the answer."""
    if told := os.environ.get("PAR_NETWORK_DISK", "").strip().lower():
        return told not in ("0", "false", "no", "off")
    import psutil  # Here, so that commands start quickly.

    path = folder.resolve()
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    nearest = next((above for above in (path, *path.parents) if above in kinds), None)
    return nearest is not None and kinds[nearest] in _NETWORK_DISKS


def new_token() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def write_private(path: Path, text: str) -> None:
    write_atomically(path, text.encode(), 0o600)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Not every disk has hard links.
        shutil.copy2(source, target)


def remove_tree(path: Path) -> None:
    """Remove a folder if it is there, even where an agent took away its own permissions."""
    with contextlib.suppress(OSError, RecursionError):
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            path.chmod(0o700)
            for parent, folders, _ in os.walk(path):
                for folder in (Path(parent, name) for name in folders):
                    if not folder.is_symlink():
                        folder.chmod(0o700)
            shutil.rmtree(path, ignore_errors=True)
