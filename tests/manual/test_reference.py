"""Holds the reference tables to the real commands, flags, keys, exports, routes and metrics."""

import re

import click
import pytest

from apkg_tools.cli import main as apkg
from apkg_tools.manifest.grants import GRANTS
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.manifest.overrides import OVERRIDABLE
from apkg_tools.parsing.shapes import ListOf, Record
from apkg_tools.reader import read_manifest
from par_supervisor.cli import main as par_supervisor
from par_worker.cli import main as par_worker
from tests.manual.pages import code_spans, section, table_rows
from tests.support.supervisor import EXAMPLES, REPO, Supervisor

PROGRAMS = {"par-supervisor": par_supervisor, "apkg": apkg, "par-worker": par_worker}
FINDING_THE_SUPERVISOR = {"--url", "--data-dir"}


def commands_of(group, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_of(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def options_of(command):
    return [each for each in command.params if isinstance(each, click.Option) and not each.hidden]


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", text))


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_is_listed_with_its_flags(program):
    rows = table_rows(section("docs/commands.md", program))
    named = [re.match(r"`([a-z]+(?: [a-z]+)?).*", row[0]) for row in rows]
    shown = {usage[1]: flags_in(usage[0]) for usage in named if usage}
    real = {}
    for name, command in commands_of(PROGRAMS[program]):
        flags = {flag for each in options_of(command) for flag in each.opts + each.secondary_opts}
        real[name] = flags - FINDING_THE_SUPERVISOR if flags >= FINDING_THE_SUPERVISOR else flags
    if program == "par-supervisor":
        real["serve"] = set()  # They have tables of their own.
    assert shown == real


def test_every_flag_of_serve_is_listed_with_its_default():
    serve = dict(commands_of(par_supervisor))["serve"]
    rows = table_rows(section("docs/commands.md", "The flags of serve"))
    shown = {re.match(r"`([\w-]+)", flag)[1]: default for flag, default, _ in rows}
    assert set(shown) == {option.opts[0] for option in options_of(serve)}
    for option in options_of(serve):
        default = shown[option.opts[0]]
        if option.name == "data_dir":  # It depends on the user.
            continue
        if option.default:
            typed = option.type.convert(default.strip("`"), option, None)
            assert typed == option.default, option.name
        else:
            assert not default.startswith("`"), option.name


def keys_of(record, prefix=""):
    for name, key in record.keys.items():
        listed = isinstance(key.shape, ListOf)
        inner = key.shape.item if listed else key.shape
        if isinstance(inner, Record) and inner.keys:
            yield from keys_of(inner, f"{prefix}{name}{'[]' if listed else ''}.")
        else:
            yield prefix + name


def test_every_key_of_the_manifest_is_listed():
    headings = ("What it serves", "What it needs", "What starts it", "Keys from other APKG tools")
    rows = [row for each in headings for row in table_rows(section("docs/manifest.md", each))]
    assert {key for row in rows for key in code_spans(row[0])} == set(keys_of(MANIFEST))


def test_every_key_that_config_overrides_is_listed():
    rows = table_rows(section("docs/operating.md", "Config"))
    shown = {re.match(r"\w+", example)[0] for row in rows for example in code_spans(row[0])}
    assert shown == {*OVERRIDABLE, *GRANTS.keys}


@pytest.mark.parametrize(
    "file", sorted(REPO.glob("agents/*/agent.yaml")), ids=lambda f: f.parts[-2]
)
def test_each_shipped_agent_has_a_page_with_its_exports(file):
    manifest = read_manifest(file.parent).manifest
    page = (REPO / f"docs/agents/{manifest.name}.md").read_text()
    assert [export.name for export in manifest.exports if f"`{export.name}`" not in page] == []


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("par")) as sup:
        sup.deploy(EXAMPLES / "hello")
        yield sup


@pytest.mark.heavy
def test_every_route_is_listed_and_every_listed_route_is_served(sup):
    cells = " ".join(row[0] for row in table_rows((REPO / "docs/api.md").read_text()))
    shown = set(re.findall(r"`([A-Z]+) (/[^`?]*)", cells))
    described = {
        (method.upper(), re.sub(r"\{.*?\}", "*", path))
        for path, methods in sup.http.get("/openapi.json").json()["paths"].items()
        for method in methods
    }
    by_pattern = {(method, re.sub("[A-Z]+", "*", path)): path for method, path in shown}
    assert described - set(by_pattern) == set()
    # The gateway's own routes are not in the OpenAPI document.
    for method, pattern in set(by_pattern) - described:
        path = by_pattern[method, pattern].replace("NAME", "hello").replace("EXPORT", "greet")
        assert sup.http.request(method, path).status_code not in (404, 405), path


@pytest.mark.heavy
def test_every_metric_is_listed(sup):
    rows = table_rows(section("docs/observability.md", "Metrics"))
    shown = {name for row in rows for name in code_spans(row[0]) if name.startswith("par_")}
    assert shown == set(re.findall(r"# TYPE (par_\w+)", sup.http.get("/metrics").text))
