import pytest

from tests.supervisor.features.protocols.kit import MAX_BODY, write_kit
from tests.support.supervisor import EXAMPLES, Supervisor


@pytest.fixture(scope="package")
def sup(tmp_path_factory):
    """Needs tokens, except for the agent `public`."""
    folder = tmp_path_factory.mktemp("protocols")
    with Supervisor(folder, "--require-auth", "--max-body", f"{MAX_BODY // 2**20}MiB") as sup:
        for source in (write_kit(folder), write_kit(folder, "public"), EXAMPLES / "word-count"):
            sup.deploy(source)
        sup.configure("public", {"anonymous": "true"})
        yield sup
