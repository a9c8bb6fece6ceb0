import os
import subprocess

import pytest

from apkg_tools.errors import PackageError, PackageTooLarge
from apkg_tools.package.contents import ArchiveLimits
from par_supervisor.packages import s3
from par_supervisor.packages.download import download
from tests.support.supervisor import BIN, Supervisor, clean_environment, wait_until

pytestmark = pytest.mark.deploy


def test_a_prefix_is_deployed_and_watched(bucket, publish, tmp_path):
    publish("live/a.apkg", "1.0.0")
    publish("live/old/deeper.apkg", "9.0.0")
    publish("live-not.apkg", "9.1.0")
    flags = ("--packages", f"s3://{bucket.name}/live/")
    with Supervisor(tmp_path, *flags, env={"PAR_S3_INTERVAL": "0.2"}) as sup:
        assert sup.result("greeter", "hi") == "1.0.0"

        digest = publish("live/b.apkg", "2.0.0", checksum=False)
        wait_until(lambda: "b.apkg.sha256 answered NoSuchKey" in sup.output(), message=sup.output)
        assert sup.result("greeter", "hi") == "1.0.0"
        bucket.put_object(Key="live/b.apkg.sha256", Body=digest)
        wait_until(lambda: sup.result("greeter", "hi") == "2.0.0")

        bucket.objects.all().delete()
        bucket.delete()
        sup.restart()
        assert "NoSuchBucket" in sup.output()
        assert sup.result("greeter", "hi") == "2.0.0"


def test_one_object_by_flag_and_by_deploy(bucket, publish, tmp_path):
    digest = publish("one.apkg", "1.0.0", checksum=False)
    publish("odd 100%25 #?.apkg", "2.0.0")
    with Supervisor(tmp_path, "--packages", f"s3://{bucket.name}/one.apkg#sha256={digest}") as sup:
        assert sup.result("greeter", "hi") == "1.0.0"
        done = sup.cli("deploy", f"s3://{bucket.name}/odd 100%25 #?.apkg")
        assert done.returncode == 0, done.stderr
        assert sup.result("greeter", "hi") == "2.0.0"


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (f"a.apkg#sha256={'0' * 64}", "damaged or was replaced"),
        (f"absent.apkg#sha256={'0' * 64}", "NoSuchKey"),
        ("absent.apkg", "Publish that file"),
        ("", "is a folder"),
    ],
)
def test_failures_name_their_cause(bucket, publish, tmp_path, key, cause):
    publish("a.apkg", "1.0.0")
    with pytest.raises(PackageError, match=cause):
        download(f"s3://{bucket.name}/{key}", tmp_path / "got", ArchiveLimits())


def test_a_large_package_is_refused_before_it_is_read(bucket, publish, tmp_path):
    publish("a.apkg", "1.0.0")
    with pytest.raises(PackageTooLarge):
        download(f"s3://{bucket.name}/a.apkg", tmp_path / "got", ArchiveLimits(packed=50))
    assert (tmp_path / "got").stat().st_size == 0


def test_listings_are_rationed_and_outlast_an_outage(bucket, publish, monkeypatch):
    folder = f"s3://{bucket.name}"
    publish("a.apkg", "1.0.0")
    monkeypatch.setenv("PAR_S3_INTERVAL", "0")
    first = s3.stamps(folder)
    assert list(first) == [f"{folder}/a.apkg"]
    bucket.objects.all().delete()
    bucket.delete()
    monkeypatch.setenv("PAR_S3_INTERVAL", "600")
    assert s3.stamps(folder) == first
    bucket.create()
    assert s3.stamps(folder) == first


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        ("sys.modules['botocore'] = None", "par-supervisor[s3]"),
        ("del os.environ['AWS_ACCESS_KEY_ID']", "no AWS credentials"),
    ],
)
def test_a_missing_extra_or_credential_is_explained(bucket, prelude, cause):
    script = f"import os, sys; {prelude}; from par_supervisor.cli import main; main()"
    command = [BIN / "python", "-c", script, "deploy", f"s3://{bucket.name}/a.apkg"]
    variables = clean_environment() | {"PAR_URL": os.environ["AWS_ENDPOINT_URL"]}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
