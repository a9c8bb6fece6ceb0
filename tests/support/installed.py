"""An installation of PAR apart from the checkout, which a test may change or break."""

import subprocess
import sysconfig
from pathlib import Path

from tests.support.supervisor import BIN, REPO, clean_environment


def install_par(folder, source=REPO):
    """Installs or reinstalls PAR in a virtual environment, and returns its site-packages."""

    def uv(*arguments):
        done = subprocess.run(
            [BIN / "uv", *arguments], env=clean_environment(), capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()

    if not folder.exists():
        uv("venv", "--python", BIN / "python", folder)
    pins = ("--constraints", REPO / "pins.txt")
    uv("pip", "install", "--python", folder, *pins, "--reinstall-package", "par-supervisor", source)
    return Path(sysconfig.get_path("purelib", vars={"base": folder}))
