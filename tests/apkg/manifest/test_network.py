"""`network` as a list of hosts."""

import contextlib
import ipaddress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.network import Host, allows_more, parse_host
from apkg_tools.manifest.overrides import apply_overrides

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
names = st.builds(
    lambda star, labels: "*." * star + ".".join([*labels, "test"]),
    st.booleans(),
    st.lists(st.sampled_from(["a", "b-1", "7"]), max_size=2),
)
blocks = st.builds(
    lambda address, bits: ipaddress.ip_network((address, address.max_prefixlen - bits), False),
    st.sampled_from(["10.1.2.3", "10.1.9.9", "::1", "fd00::80"]).map(ipaddress.ip_address),
    st.sampled_from([0, 8, 16, 32]),
)
hosts = st.builds(Host, names | blocks, st.sampled_from([None, 80, 443, 65535]))
lists = st.lists(hosts.map(str), min_size=1, max_size=4)


def network(text):
    return apply_overrides(Manifest(name="a", version="1"), {"network": text}).network


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("true", True),
        ("No", False),
        ("[]", False),
        ("API.GitHub.com.", ["api.github.com"]),
        ("a.test, *.b.test a.test", ["a.test", "*.b.test"]),
        ('[db, "db:5432", 10.1.0.0/16:6379]', ["db", "db:5432", "10.1.0.0/16:6379"]),
        ("::1,[::1]:80,fd00::/8:53,10.0.0.1/32", ["::1", "[::1]:80", "[fd00::/8]:53", "10.0.0.1"]),
        ("'[::1]:80'", ["[::1]:80"]),
    ],
)
def test_it_reads(text, expected):
    assert network(text) == expected


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("flase", "true or false"),
        ("[false]", "without the brackets"),
        ("*", "`network: true`"),
        ("https://a.test/v1", "only its host"),
        ("a.test/v1", "takes no path"),
        ("a.*.test", "not a host"),
        ("*a.test", "not a host"),
        ("a.test:0", "1 to 65535"),
        ("a.test:", "1 to 65535"),
        ("a.test:80-90", "1 to 65535"),
        ("10.1.2.3/16", "Write 10.1.0.0/16"),
        ("127.1", "not an address"),
        ("0x7f.0x1", "not an address"),
        ("::ffff:10.0.0.1", "like 10.0.0.1"),
        ("fe80::1%eth0", "interface"),
        ("bücher.test", "xn--"),
        ("{a.test: 80}", "Give a list"),
        pytest.param(",".join(f"h{n}.test" for n in range(1001)), "1,000 hosts", id="too many"),
    ],
)
def test_it_refuses_with_the_fix(text, fix):
    with pytest.raises(PackageError) as refusal:
        network(text)
    assert fix in str(refusal.value)


@seeded
@given(hosts)
def test_a_host_reads_back_as_it_is_written(host):
    assert parse_host(str(host)) == parse_host(f" {str(host).upper()} ") == host


@seeded
@given(st.lists(st.sampled_from([*"*.:/[]%a0 \n", "::", "10.0.0.0", "80"]), max_size=7))
def test_any_text_is_refused_or_has_a_stable_form(parts):
    host = None
    with contextlib.suppress(ValueError):
        host = parse_host("".join(parts))
    assert host is None or parse_host(str(host)) == host


@seeded
@given(lists, lists)
def test_a_longer_list_takes_nothing_away(first, more):
    assert not allows_more(first, [*more, *first])
    assert allows_more([*first, "new.example"], first)
    assert allows_more(True, first) and allows_more(first, False)
    assert not allows_more(first, True) and not allows_more(False, first)


@pytest.mark.parametrize(
    ("old", "new", "narrowed"),
    [
        (["a.b.test", "*.c.b.test:80"], ["*.b.test"], False),
        (["a.test"], ["a.test:80", "a.test:443"], False),
        (["10.1.2.0/24:1"], ["10.1.0.0/16:1"], False),
        (["b.test"], ["*.b.test"], True),
        (["a.test"], ["a.test:443"], True),
        (["10.1.0.0/16"], ["10.1.2.0/24", "::/0"], True),
    ],
)
def test_what_narrows_a_list(old, new, narrowed):
    assert allows_more(old, new) == narrowed
