import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from apkg_tools.cli import main
from apkg_tools.package.scaffold import TEMPLATES


@pytest.fixture
def apkg(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_builds_and_passes_its_own_test(apkg, template):
    lines = apkg("init", "My Agent", "--template", template).stdout.splitlines()
    deploy, _ = [shlex.split(line) for line in lines if line.startswith("  ")]
    assert deploy == ["par-supervisor", "deploy", "My Agent"]
    built = apkg("build", deploy[-1])
    assert built.stderr == ""
    assert apkg("validate", built.stdout.splitlines()[-1]).output == "my-agent 0.1.0 is valid.\n"
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="My Agent", check=True)


def test_strict_validation_fails_on_a_warning(apkg, folder_of):
    assert "is valid" in apkg("validate", folder_of(), "--strict").stdout
    doubtful = folder_of("colour: blue")
    assert "is valid" in apkg("validate", doubtful).stdout
    failed = apkg("validate", doubtful, "--strict", status=1)
    assert "warning: agent.yaml:4: colour" in failed.stderr and failed.stdout == ""


def test_init_overwrites_nothing(apkg):
    Path("main.py").write_text("mine")
    assert "main.py already" in apkg("init", ".", status=1).stderr
    assert Path("main.py").read_text() == "mine" and not Path("agent.yaml").exists()


def test_inspect(apkg, folder_of):
    folder = folder_of('calls: [other]\nsecrets: [KEY]\ndescription: "\\e[2J"\ncolour: red')
    package = apkg("build", folder, "-o", "dist.d/").stdout.strip()
    assert package == "dist.d/sample-1.0.0.apkg"
    summary = json.loads(apkg("inspect", package, "--json").output)
    assert summary["digest"] == f"sha256:{hashlib.sha256(Path(package).read_bytes()).hexdigest()}"
    assert [file["path"] for file in summary["files"]] == ["agent.yaml", "main.py"]
    assert summary["manifest"]["calls"] == ["other"] and "colour" in summary["warnings"][0]
    table = apkg("inspect", package).stdout
    assert "greet (main:greet)" in table and "KEY" in table and "\\x1b[2J" in table


def test_sign_and_verify(apkg, folder_of):
    fingerprint = apkg("keygen", "me").stdout.split()[1]
    apkg("keygen", "other")
    apkg("build", folder_of(), "-o", "signed.apkg", "--sign", "me.key")
    apkg("build", folder_of(), "-o", "plain.apkg")
    assert f"trusted key {fingerprint}" in apkg("verify", "signed.apkg", "--key", "me.pub").stdout
    assert "give --key" in apkg("verify", "signed.apkg").stdout
    assert "not a trusted" in apkg("verify", "signed.apkg", "--key", "other.pub", status=1).stderr
    assert "not signed" in apkg("verify", "plain.apkg", "--key", "me.pub", status=1).stderr
    shutil.copy("plain.apkg", "signed.apkg")
    assert "does not match the checksum" in apkg("verify", "signed.apkg", status=1).stderr


def test_validate_checks_the_code_in_a_package_too(apkg, folder_of):
    folder = folder_of("replicas: 0", {"main.py": ""})
    package = shutil.make_archive("p", "zip", folder)
    for path in (folder, folder / "agent.yaml", package):
        errors = apkg("validate", path, status=1).stderr.splitlines()
        assert [error[:20] for error in errors] == ["error: agent.yaml:3:", "error: agent.yaml:4:"]


@pytest.mark.parametrize("command", ["validate", "build", "inspect", "verify"])
@pytest.mark.parametrize("path", ["missing", "."])
def test_a_wrong_path_fails_with_a_message(apkg, command, path):
    result = apkg(command, path, status=1)
    assert result.stderr.startswith(f"error: {path}") and result.stdout == ""


def test_wrong_usage_is_status_2(apkg):
    assert "fastapi" in apkg("init", "a", "--template", "flask", status=2).stderr
