"""The parts of this machine that ordinary Python code needs."""

import functools
import glob
import os
import sys
import sysconfig
from pathlib import Path

_PROGRAM_FOLDERS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
# Files are listed singly, since all of /etc would give a root worker /etc/shadow and TLS keys.
_ETC = (
    *("ld.so.cache", "alternatives", "fonts", "mime.types", "magic", "locale.alias", "terminfo"),
    *("passwd", "group", "os-release", "debian_version", "lsb-release", "localtime", "timezone"),
    *("hosts", "hostname", "host.conf", "resolv.conf", "nsswitch.conf", "gai.conf"),
    *("services", "protocols", "gitconfig", "matplotlibrc"),
    *("ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "crypto-policies"),
    *("pki/ca-trust", "pki/tls/certs", "pki/tls/cert.pem", "pki/tls/openssl.cnf"),
    *("ca-certificates", "httpd/mime.types", "httpd/conf/mime.types", "apache2/mime.types"),
)
_ELSEWHERE = (
    *("/nix/store", "/var/cache/fontconfig", "/var/lib/ca-certificates"),
    # Whole folders, since a grant is lost when its file is replaced, as resolv.conf is.
    *("/run/systemd/resolve", "/run/resolvconf"),
)
_SITE_FOLDERS = ("site-packages", "dist-packages")
_OWN_PACKAGES = ("apkg_tools", "par_wire", "par_worker")
_CHECKOUT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))

KERNEL_INFORMATION = (
    *("/proc", "/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/fs/cgroup"),
    "/sys/kernel/mm/transparent_hugepage",
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
SHARED_MEMORY = "/dev/shm"
RESOLVER_SOCKETS = ("/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket")


def library_paths() -> list[str]:
    """System libraries, certificates, resolver files, this Python and PAR's own packages."""
    site_folders = [path for path in sys.path if os.path.basename(path) in _SITE_FOLDERS]
    return list(dict.fromkeys([*_fixed_paths(), *site_folders]))


def import_folders() -> list[str]:
    """Where an editable install keeps PAR's packages. Python must list it to import them."""
    return [] if os.path.basename(_CHECKOUT) in _SITE_FOLDERS else [_CHECKOUT]


@functools.cache
def _fixed_paths() -> list[str]:
    paths = [f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in _PROGRAM_FOLDERS]
    paths += [f"/etc/{name}" for name in _ETC]
    paths += [*_ELSEWHERE, *glob.glob("/etc/python3*")]
    paths += [*python_paths(sys.prefix), *python_paths(sys.base_prefix)]
    paths += [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "include")]
    paths += [sys.executable, *own_packages()]
    return sorted({os.path.realpath(path) for path in paths if os.path.exists(path)})


def python_paths(prefix: str) -> list[str]:
    """Only parts of a Python's prefix: the whole may be a project's folder, or ~/.local."""
    parts = ("bin", "lib", "lib64", "include", "pyvenv.cfg", "share/zoneinfo")
    return [f"{prefix}/{name}" for name in (*parts, "ssl/cert.pem", "ssl/openssl.cnf")]


def own_packages() -> list[str]:
    """The folders of PAR's code that a worker imports."""
    return [f"{_CHECKOUT}/{name}" for name in _OWN_PACKAGES]


def site_packages(virtualenv: Path) -> Path:
    version = f"python{sys.version_info.major}.{sys.version_info.minor}"
    return virtualenv / "lib" / version / "site-packages"
