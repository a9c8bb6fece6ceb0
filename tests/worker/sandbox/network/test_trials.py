"""Every network claim of docs/isolation.md, for each user, Landlock ABI and kind of host."""

import pytest

from tests.worker.sandbox.network import listening, reaching
from tests.worker.sandbox.network.world import outcomes
from tests.worker.sandbox.scene import USERS

KERNELS = ["", *(f"landlock>{abi}" for abi in (1, 2, 3, 4, 5, 6, 8, 9))]
QUICK = {(USERS[0], "", False), (USERS[-1], "landlock>1", True)}
CASES = [
    *((user, kernel, False) for user in USERS for kernel in KERNELS),
    *((user, kernel, True) for user in USERS for kernel in ("", "landlock>1")),
]


@pytest.mark.parametrize("module", [reaching, listening], ids=["reaching", "listening"])
@pytest.mark.parametrize(
    ("user", "kernel", "container"),
    [pytest.param(*case, marks=[] if case in QUICK else [pytest.mark.heavy]) for case in CASES],
)
def test_every_trial_passes(module, user, kernel, container):
    results = outcomes(module, user, kernel, container)
    failed = [f"{name}: {outcome}" for name, outcome in results.items() if outcome != "ok"]
    assert results and not failed, "\n".join(failed)
