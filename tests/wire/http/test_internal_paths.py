"""The spellings of an internal export's path."""

import random

import pytest

from apkg_tools.manifest import Export, Manifest
from par_wire.errors import AgentError
from par_wire.http.program import InternalPaths

RESET = Export(name="a", kind="http", path="/Api/reset/?all=1", internal=True)
GUARD = InternalPaths(Manifest(name="shop", version="1", exports=[RESET]))
STARTS = ["/", "//", "/../", "//host/", "/agents/shop/"]
SEPARATORS = ["/", "//", "/./", "/x/../", "/%2e/", "\\", "%2F", "%5c", ";v=1/", "/x/..;/"]
ENDINGS = ["", "/", "/.", ".", "%20", ";a", ".json", "#a", "%00", "/x/.."]


def respelled(word, rng):
    letters = [rng.choice([c, c.upper()]) for c in word]
    return "".join(rng.choice([c, c, f"%{ord(c):x}", f"%25{ord(c):X}"]) for c in letters)


def test_every_spelling_is_refused():
    rng = random.Random(1)
    for _ in range(1000):
        start, middle = rng.choice(STARTS), rng.choice(SEPARATORS)
        path = (
            start + respelled("api", rng) + middle + respelled("reset", rng) + rng.choice(ENDINGS)
        )
        with pytest.raises(AgentError):
            GUARD.check(path.encode())
            pytest.fail(path)


@pytest.mark.parametrize(
    "path", [b"/", b"/api", b"/api/resets", b"/v2/api/reset", b"/\xff%", b"//"]
)
def test_other_paths_pass(path):
    assert GUARD.check(path) is None
