import os

from par_supervisor.cli.doctor import examine
from par_supervisor.system.limits import Limiter
from par_worker.sandbox import support


async def test_it_reports_what_a_supervisor_would_get():
    findings = {finding.topic: finding for finding in examine()}
    limiter = Limiter(f"test-{os.getpid()}")
    await limiter.close()
    assert findings["isolation"].ok == (not support().missing)
    for limit, mechanism in limiter.mechanisms.items():
        assert findings[limit].ok == (mechanism == "cgroup")
        assert mechanism in findings[limit].detail


def test_each_lack_comes_with_a_fix(monkeypatch):
    monkeypatch.setenv("PAR_DISABLE_KERNEL_FEATURES", "landlock,seccomp,cgroups")
    findings = examine()
    topics = ["settings", "isolation", "isolation", "memory", "cpu", "processes"]
    assert [finding.topic for finding in findings] == topics
    assert all(finding.fix and not finding.ok for finding in findings)
