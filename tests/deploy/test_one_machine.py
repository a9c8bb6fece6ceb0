import configparser
import json
import subprocess

import pytest

from par_supervisor.core.settings import Settings
from tests.support.supervisor import BIN, EXAMPLES, REPO, Supervisor, clean_environment

pytestmark = pytest.mark.deploy
UNIT = REPO / "deploy/systemd/par.service"
TIME_TO_STOP = Settings.drain_timeout + 10


def test_compose_accepts_the_file():
    program = REPO / ".venv-compose/bin/docker-compose"
    command = [program, "-f", REPO / "deploy/docker/compose.yaml", "config", "--format", "json"]
    done = subprocess.run(command, env={"MODEL_NAME": "m"}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    service = json.loads(done.stdout)["services"]["par"]
    assert service["build"]["context"] == str(REPO)
    assert (
        f" AS {service['build']['target']}\n" in (REPO / service["build"]["dockerfile"]).read_text()
    )
    assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
    assert {k: v for k, v in service["environment"].items() if v is not None} == {"MODEL_NAME": "m"}
    assert int(service["stop_grace_period"].removesuffix("s")) >= TIME_TO_STOP


def test_systemd_accepts_the_unit_and_its_user(tmp_path):
    # The program must exist, and an unknown key is only a warning, so any output is a failure.
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/par/bin", str(BIN)))
    socket = unit.with_suffix(".socket")
    socket.write_text(UNIT.with_suffix(".socket").read_text())
    command = ["systemd-analyze", "verify", "--recursive-errors=no", unit, socket]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")

    (tmp_path / "etc").mkdir()
    users = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}", UNIT.with_suffix(".sysusers")]
    done = subprocess.run(users, capture_output=True, text=True, check=True)
    assert "Creating user 'par'" in done.stderr


def test_the_units_variables_and_the_images_health_check_work(tmp_path):
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    assert int(unit["Service"]["TimeoutStopSec"]) >= TIME_TO_STOP
    variables = dict(pair.split("=") for pair in unit["Service"]["Environment"].split())
    del variables["PAR_DATA_DIR"]

    def check_health():
        command = [BIN / "python", "-I", "-S", REPO / "deploy/docker/healthcheck.py"]
        env = clean_environment() | {"PAR_HOST": "0.0.0.0", "PAR_PORT": str(sup.port)}
        return subprocess.run(command, env=env, capture_output=True, text=True)

    with Supervisor(tmp_path, "--packages", EXAMPLES / "hello", env=variables) as sup:
        assert sup.http.get("/agents", headers={"authorization": ""}).status_code == 401
        assert check_health().returncode == 0
        sup.stop()
        assert "does not answer" in check_health().stderr
