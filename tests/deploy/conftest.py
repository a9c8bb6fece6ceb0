import hashlib
import os
import secrets
import subprocess

import boto3
import httpx
import pytest

from tests.support.supervisor import REPO, PortBlock, package_bytes, wait_until, write_agent


@pytest.fixture(scope="session")
def aws(tmp_path_factory):
    """Variables that send boto3 to moto on loopback, and nowhere else."""
    ports, folder = PortBlock(), tmp_path_factory.mktemp("moto")
    url = f"http://127.0.0.1:{ports.first}"
    command = [REPO / ".venv-deploy/bin/moto_server", "-H", "127.0.0.1", "-p", str(ports.first)]
    variables = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ENDPOINT_URL_S3": url,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(folder / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
    }

    def answers():
        assert moto.poll() is None, (folder / "log").read_text()
        try:
            return httpx.get(f"{url}/moto-api/", trust_env=False, timeout=60).is_success
        except httpx.TransportError:
            return False

    with pytest.MonkeyPatch.context() as patch, open(folder / "log", "w") as log:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        with subprocess.Popen(command, stdout=log, stderr=log) as moto:
            try:
                wait_until(answers, 90)
                yield variables
            finally:
                moto.terminate()
                ports.close()


@pytest.fixture
def bucket(aws):
    return boto3.resource("s3").create_bucket(Bucket=f"par-{secrets.token_hex(4)}")


@pytest.fixture
def publish(bucket, tmp_path):
    """Uploads a version of the agent `greeter`, and returns its SHA-256."""

    def publish(key, version, checksum=True):
        manifest = f"name: greeter\nversion: {version}\nexports: [{{name: hi, handler: 'main:hi'}}]"
        main = f"def hi() -> str:\n    print('greeted')\n    return '{version}'"
        content = package_bytes(write_agent(tmp_path / version, manifest, main))
        digest = hashlib.sha256(content).hexdigest()
        bucket.put_object(Key=key, Body=content)
        if checksum:
            bucket.put_object(Key=f"{key}.sha256", Body=f"{digest}  greeter.apkg\n")
        return digest

    return publish
