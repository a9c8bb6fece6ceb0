"""A misspelt restriction stops a new package, since ignoring it would lift the restriction."""

import pytest
from click.testing import CliRunner

from apkg_tools.cli import main
from apkg_tools.reader import read_manifest
from tests.support.supervisor import package_bytes, write_agent


def agent(folder, text="", export=""):
    exports = f"exports: [{{name: go, handler: 'main:go', {export}}}]"
    return write_agent(folder, f"name: a\nversion: 1\n{exports}\n{text}", "def go(): ...")


def apkg(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.mark.parametrize(
    ("text", "export", "fix"),
    [
        ("netwrok: false", "", "Did you mean `network`?"),
        ("Network: false", "", "Did you mean `network`?"),
        ("allow-network: false", "", "Did you mean `network`?"),
        ("resource: {cpu: 1}", "", "Did you mean `resources`?"),
        ("resources: {memroy: 1GB}", "", "Did you mean `memory`?"),
        ("resources: {mem: 1GB}", "", "Did you mean `memory`?"),
        ("resources: {cup: 1}", "", "Did you mean `cpu`?"),
        ("resources: {openFiles: 9}", "", "Did you mean `open_files`?"),
        ("budgte: {tokens_per_day: 9}", "", "Did you mean `budget`?"),
        ("budget: {token_per_day: 9}", "", "Did you mean `tokens_per_day`?"),
        ("call: [b]", "", "Did you mean `calls`?"),
        ("timeout_seconds: 5", "", "Did you mean `timeout`?"),
        ("idle-timeout: 5s", "", "Did you mean `idle_timeout`?"),
        ("cycle_puase: 1h", "", "Did you mean `cycle_pause`?"),
        ("", "intrenal: true", "Did you mean `internal`?"),
        ("memory: 1GB", "", "`memory` belongs under `resources`."),
        ("memroy: 1GB", "", "`memory` belongs under `resources`."),
        ("internal: true", "", "`internal` belongs under `exports`."),
        ("resources: {network: false}", "", "`network` belongs at the top level."),
        ("", "timeout: 5s", "`timeout` belongs at the top level."),
        ("".join(f"k{n}: 1\n" for n in range(60)) + "netwrok: false", "", "`network`?"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_near_miss_of_a_restriction_is_refused(tmp_path, text, export, fix):
    result = apkg("validate", agent(tmp_path, text, export))
    assert result.exit_code == 1
    assert result.stderr.startswith("error: agent.yaml:") and fix in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "replica: 2",
        "descripton: hi",
        "models: [a]",
        "tools: [a]",
        "timezone: UTC",
        "resources: {gpu: 1, disk: 1GB}",
        "x-netwrok: false",
        "metadata: {netwrok: false}",
        "settings: {timeout: 5, netwrok: false}",
    ],
)
def test_other_unknown_keys_pass(tmp_path, text):
    assert apkg("validate", agent(tmp_path, text)).exit_code == 0


def test_none_is_built_but_an_existing_package_can_still_be_read(tmp_path):
    folder, package = agent(tmp_path / "a", "netwrok: false"), tmp_path / "a.apkg"
    assert apkg("build", folder, "-o", package).exit_code == 1
    assert not package.exists()
    package.write_bytes(package_bytes(folder))
    assert apkg("validate", package).exit_code == 1
    assert apkg("inspect", package).exit_code == 0
    assert "netwrok" in read_manifest(folder).warnings[0]
