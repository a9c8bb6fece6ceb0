"""Runs each page's examples, as written, against one supervisor."""

import re
from urllib.parse import urlsplit

import pytest

from tests.agents.builder.samples import mail_server
from tests.manual.pages import PAGES, blocks_of, name_of, parse_blocks
from tests.manual.reader import Reader
from tests.manual.scenes import FILES, REPLIES
from tests.support.model_server import ScriptedModel
from tests.support.react import write_files
from tests.support.supervisor import Supervisor
from tests.support.web import Web

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

SHIPPED = [
    "builder",
    "chat",
    "coder",
    "memory",
    "orchestrator",
    "planner",
    "python-exec",
    "react",
    "research",
    "router",
]


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def mail_url(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("mail"), {"inbox/Lunch.txt": "Noon on Friday?"})
    with mail_server(folder) as url:
        yield url


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model, mail_url):
    env = model.env | {"MCP_SERVERS": mail_url}
    with Supervisor(tmp_path_factory.mktemp("par"), env=env, bundled=",".join(SHIPPED)) as sup:
        yield sup


@pytest.fixture(scope="module")
def web():
    with Web() as web:
        yield web


@pytest.fixture
def reader(tmp_path, sup, model, mail_url, web):
    servers = {"127.0.0.1:11434": model.url, "127.0.0.1:9000": mail_url}
    servers["127.0.0.1:8888"] = web.searxng.url
    with Reader(tmp_path, sup, {k: urlsplit(url).netloc for k, url in servers.items()}) as reader:
        yield reader
    for name in (agent["name"] for agent in sup.http.get("/v1/agents").json()["agents"]):
        if name not in SHIPPED:
            sup.http.delete(f"/v1/agents/{name}?purge=true").raise_for_status()
        elif overrides := sup.http.get(f"/v1/agents/{name}/config").json()["overrides"]:
            sup.configure(name, dict.fromkeys(overrides))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(block.is_run for block in blocks_of(page))], ids=name_of
)
def test_the_page_works_as_written(page, reader, model, sup, web):
    if "settings.search_url" in page.read_text():  # The site that stands in for the web is private.
        sup.configure("research", {"settings.allow_private": web.site.address})
    # These agents would start a download of the embedding model.
    if re.search("call (memory|chat|router)", page.read_text()):
        sup.configure("memory", {"settings.embedding_model": "off"})
    write_files(reader.folder, FILES.get(name_of(page), {}))
    model.script(*REPLIES.get(name_of(page), []))
    reader.follow(blocks_of(page))
    assert not model.steps, "the model was asked less often than its script expects"


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```sh\napkg biuld\ntrue\n```", "exit status 2"),
        ("```sh\nfalse | cat\n```", "exit status 1"),
        ("```console\n$ echo one\none\n$ echo two\nthree\n```", "but printed\ntwo"),
        ("```console\n$ echo one two\none\n```", "but printed\none two"),
        ("```console fails\n$ true\n```", "exit status 0"),
        ("```console fails\n$ false\n$ false\n```", "exit status 1"),
        ("```python\n# a.py\n1 / 0\n```\n```sh\npython a.py\n```", "ZeroDivisionError"),
        ("```sh until=ready\necho failed\n```", "should go on"),
        ("```sh\necho https://example.com/a\n```", "example.com is not a test's server"),
        ("```sh\necho localhost:8000\n```", "localhost:8000 is not a test's server"),
    ],
)
def test_a_wrong_example_fails(reader, markdown, complaint):
    with pytest.raises(AssertionError, match=rf"(?s)page.md:\d+: .*{re.escape(complaint)}"):
        reader.follow(parse_blocks(markdown, "page.md"))
