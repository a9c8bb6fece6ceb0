"""The values of `cors`, `public` and `chat`."""

import posixpath
import unicodedata
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError
from apkg_tools.manifest.front_door import is_public
from apkg_tools.manifest.overrides import read_grants
from tests.support.supervisor import package_bytes
from tests.support.talker import write_talker

PIECES = [*"/.;\\%?a", "..", "%2e", "%2F", "%25", "2e", "%5c", "%20", "%09", "%ef%bc%8e", "%c0%ae"]


def test_values_take_the_form_in_which_clients_send_them():
    origins = "HTTPS://A.example:443/, http://[::1]:3000,*"
    grants = read_grants({"cors": origins, "public": "/hook, /café/*,/*"})
    assert grants.cors == ["https://a.example", "http://[::1]:3000", "*"]
    assert grants.public == ["/hook", "/caf%C3%A9/*", "/*"]


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *(("cors", it) for it in ("a.example", "https://a.example/app", "https://*.a.b", "null")),
        *(("public", it) for it in ("hook", "true", "*", "/ui*", "/a/*/b", "/a/../b", "/a?b=1")),
    ],
)
def test_a_wrong_value_is_refused_with_its_fix(key, text):
    with pytest.raises(PackageError, match=r"Give a|Leave out"):
        read_grants({key: text})


def test_chat_must_name_an_export_that_clients_may_call(tmp_path):
    with pytest.raises(PackageError, match=r"no export 'tallk'\. Did you mean"):
        package_bytes(write_talker(tmp_path, chat="tallk"))
    manifest = write_talker(tmp_path, chat="lasting") / "agent.yaml"
    manifest.write_text(manifest.read_text().replace("durable:", "internal:"))
    with pytest.raises(PackageError, match="clients can't call 'lasting'"):
        package_bytes(manifest.parent)


def test_only_the_named_paths_are_public():
    patterns = ["/hook", "/ui/*"]
    for path in ("/hook", "/ui/", "/ui/.well-known/a%20b.min.js", "/ui/a/"):
        assert is_public(patterns, path), path
    for path in ("/hook/", "/hooks", "/HOOK", "/hook;a", "/%68ook", "/ui", "/uix/a", "//ui/a"):
        assert not is_public(patterns, path), path


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6))
def test_a_public_path_stays_in_its_folder_however_it_is_read(pieces):
    path = "/ui/" + "".join(pieces) + "/end"
    if is_public(["/ui/*"], path):
        for _ in range(3):
            path = unicodedata.normalize("NFKC", unquote(path)).replace("\\", "/")
            segments = [each.partition(";")[0].strip() for each in path.split("/")]
            assert posixpath.normpath("/".join(segments)).startswith("/ui/")
