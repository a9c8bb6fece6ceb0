"""Fetching and reading pages, from servers on loopback."""

import gzip
import itertools
import socket
import ssl
import subprocess
import threading

import pytest
from pydantic import ValidationError

from par_research import fetch
from par_research.addresses import may_connect
from par_research.draft import find_quote
from par_research.extract import extract
from par_research.pages import Page, best_passages, read_page
from par_research.search import links_in
from par_research.settings import Settings
from tests.support.web import LENGTH, RECORD, Served, Site, html, pdf, redirect

# urllib3 silences this itself, but pytest resets the filters.
pytestmark = pytest.mark.filterwarnings("ignore:SOCKS support in urllib3")

FILLER = "Nothing of note happened on that day, or on the next.\n"


async def read(web, page, **settings):
    return await read_page(Settings(**web.settings | settings), web.publish("/p", page), "TLV-7")


async def test_a_redirect_is_followed_and_the_page_loses_its_markup(web):
    page = await read(web, redirect("/tlv-7"))
    assert (page.url, page.title) == (web.links[0], "The TLV-7 format")
    assert page.passages == [f"{RECORD}\n{LENGTH}"]


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (Served(status=500), "HTTP 500"),
        (Served(status=302), "HTTP 302"),
        (redirect("/p"), "redirects more than 5 times"),
        (redirect("file:///nothing"), "not an http or https URL"),
        (redirect("http://[broken"), "can't be fetched"),
        (Served(b"not gzip", headers={"Content-Encoding": "gzip"}), "can't be fetched"),
        (Served(b"short", headers={"Content-Length": "99"}), "can't be fetched"),
        (Served(b"\x89PNG", "image/png"), "image/png is not text, HTML or PDF"),
        (Served(b" ", "text/plain"), "it has none"),
        (Served(b"%PDF-1.4 damaged", "application/pdf"), "can't be read"),
    ],
)
async def test_a_page_that_cannot_be_read_is_skipped_with_the_reason(web, page, reason):
    assert reason in (await read(web, page)).reason


async def test_a_closed_port_and_a_page_that_never_ends_are_skipped(web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        skipped = await read_page(Settings(allow_private=address), f"http://{address}/", "")
    assert "can't be fetched" in skipped.reason
    over = threading.Event()
    try:
        skipped = await read(web, Served(lambda: [b""] * over.wait()), fetch_timeout=0.1)
    finally:
        over.set()
    assert skipped.reason == "It took over 0.1 s."


async def test_of_an_endless_page_only_the_passages_that_matter_are_kept(web):
    start = f"<html><body><article>{f'<p>{FILLER * 9}</p>' * 99}<p>{RECORD}</p>".encode()
    endless = Served(lambda: itertools.chain([start], itertools.repeat(b"<p>More.</p>" * 999)))
    page = await read(web, endless, page_bytes=100_000)
    assert RECORD in page.passages[-1] and sum(map(len, page.passages)) <= 6000


async def test_the_size_limit_counts_decompressed_bytes(web):
    packed = Served(gzip.compress(b"a" * 5_000_000), headers={"Content-Encoding": "gzip"})
    file = await fetch.download(
        web.publish("/p", packed), Settings(**web.settings, page_bytes=9999)
    )
    assert (len(file.body), file.is_whole) == (9999, False)


def test_a_pdf_is_known_by_its_content_and_must_be_whole():
    body = pdf("The specification", RECORD).body
    assert extract(body, "application/octet-stream", True) == ("The specification", RECORD + "\n")
    with pytest.raises(ValueError, match=r"larger than settings\.page_bytes"):
        extract(body[:200], "application/pdf", False)


@pytest.mark.parametrize("page", ["{}", "<p>{}</p>", '<?xml encoding="utf-8"?><html><p>{}</p>'])
def test_a_page_needs_no_proper_start(page):
    assert extract(page.format(RECORD).encode(), "text/html", True) == ("", RECORD)


RUSSIAN = "Каждая запись этого формата занимает одну строку и состоит из трёх полей."


@pytest.mark.parametrize(
    ("text", "encoding", "header", "head"),
    [
        ("Le café coûte 3 € à Orléans.", "cp1252", "; charset=ISO-8859-1", ""),
        ("各レコードは一行に書かれます。", "shift_jis", "", '<meta charset="Shift_JIS">'),
        (RUSSIAN, "koi8-r", "; charset=koi8-r", '<meta charset="utf-8">'),
        (RUSSIAN, "utf-16", "; charset=utf-8", ""),
        (RUSSIAN, "utf-8", "; charset=nonsense", ""),
        (RUSSIAN, "cp1251", "", ""),
    ],
)
def test_other_encodings_are_read(text, encoding, header, head):
    body = html(text, text, head=head).encode(encoding)
    assert extract(body, f"text/html{header}", True) == (text, text)


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
)
async def test_a_private_address_is_never_connected_to_even_after_a_redirect(web, host):
    with Site() as private:
        url = f"http://{host}:{private.server_port}/"
        direct, redirected = await read_page(Settings(), url, ""), await read(web, redirect(url))
    assert "not in settings.allow_private" in direct.reason
    assert (redirected.reason, private.connections) == (direct.reason, 0)


async def test_a_proxy_in_the_environment_is_not_used(monkeypatch):
    with Site() as proxy, Site({"/": Served(b"Hello")}) as site:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        monkeypatch.setenv("no_proxy", "")
        page = await fetch.download(site.url, Settings(allow_private=site.address))
    assert (page.body, proxy.connections) == (b"Hello", 0)


async def test_the_search_server_is_not_open_to_pages(web):
    skipped = await read(web, redirect(f"{web.searxng.url}/config"))
    assert "private address" in skipped.reason and not web.searxng.connections


@pytest.mark.parametrize(
    ("address", "port", "allowed", "expected"),
    [
        ("93.184.216.34", 8080, "", True),
        ("64:ff9b::93.184.216.34", 443, "", True),
        *[
            (address, 80, "", False)
            for address in ["10.1.2.3", "100.64.0.1", "0.0.0.0", "::", "::1", "fe80::1", "fec0::1"]
        ],
        *[(f"{prefix}10.1.2.3", 80, "", False) for prefix in ["::", "::ffff:", "64:ff9b::"]],
        ("10.1.2.3", 443, "10.1.0.0/16", True),
        ("10.1.2.3", 6379, "10.1.0.0/16", False),
        ("10.1.2.3", 8080, "other.lan,Wiki.lan:8080", True),
        ("10.1.2.3", 80, "other.lan", False),
        ("fd00::1", 81, "[fd00::/8]:81", True),
    ],
)
def test_which_addresses_are_allowed(address, port, allowed, expected):
    allowances = Settings(allow_private=allowed).allow_private
    assert may_connect("wiki.lan", address, port, allowances) is expected


@pytest.mark.parametrize("entry", ["http://wiki.lan", "10.1.2.3/16", "10.1.2"])
def test_a_wrong_allowance_is_refused(entry):
    with pytest.raises(ValidationError):
        Settings(allow_private=[entry])


@pytest.mark.heavy  # It needs openssl.
async def test_https_checks_the_name_though_it_connects_by_address(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=DNS:localhost"
    )
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    monkeypatch.setattr(
        fetch, "_tls_context", lambda: ssl.create_default_context(cafile=certificate)
    )
    with Site({"/": Served(b"Hello")}, tls) as site:
        settings, name = Settings(allow_private=site.address), f"localhost:{site.server_port}"
        assert (await fetch.download(f"https://{name}/", settings)).body == b"Hello"
        with pytest.raises(fetch.Unreadable, match="mismatch"):
            await fetch.download(f"https://{site.address}/", settings)
    assert site.hosts == [name]


def test_a_quote_may_differ_in_spacing_and_marks_but_not_span_a_gap():
    written = "It\u2019s 10\u201320 bytes\nlong"
    pages = [Page(url="u", title="t", passages=[f"{written}.", "The rest is padding."])]
    assert find_quote("It's 10-20 bytes long", pages).quote == written
    assert find_quote("It's 10-30 bytes long", pages) is None
    assert find_quote("bytes long. The rest", pages) is None


def test_a_short_page_is_one_passage():
    assert best_passages(FILLER * 100, "?", 6000) == [(FILLER * 100).strip()]


def test_links_are_found_in_a_tool_s_objects_and_prose():
    result = {"results": [{"url": "http://a/", "text": "see http://ad/"}, {"link": "http://b/"}]}
    prose = "URL: http://c/x_(y).\n[D](http://d/)"
    assert list(links_in([result, prose])) == [
        "http://a/",
        "http://b/",
        "http://c/x_(y)",
        "http://d/",
    ]
