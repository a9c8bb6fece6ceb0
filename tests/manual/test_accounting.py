import pytest

from tests.manual.accounting import NEEDS, account_for
from tests.manual.pages import PAGES, blocks_of, name_of, parse_blocks
from tests.support.supervisor import REPO


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_block_is_accounted_for(page, tmp_path):
    account_for(blocks_of(page), tmp_path)


def test_every_reason_is_used_and_names_its_tests():
    used = {block.markers.get("needs") for page in PAGES for block in blocks_of(page)}
    assert used - {None} == set(NEEDS)
    assert [tests for _, tests in NEEDS.values() if not (REPO / tests).exists()] == []


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("```python\nprint(1)\n```", "nothing checks"),
        ("```\nanything\n```", "nothing checks"),
        ("Text.\n\n    indented\n", "nothing checks"),
        ("- In a list:\n  ~~~yaml\n  a: 1\n  ~~~", "nothing checks"),
        ("```python\n# a/main.py\n```", "no later command uses a"),
        ("```sh skip\ntrue\n```", "unknown marker"),
        ("```sh needs=luck\ntrue\n```", "no such reason"),
        ("```sh needs=docker\ndocker build -f deploy/Dockerfile\n```", "no deploy/Dockerfile"),
        ("```sh needs=model\nmake nothing\n```", "no target nothing"),
        ("```sh needs=quiet\npython -m benchmarks.nothing\n```", "no module benchmarks.nothing"),
        ("```json\n{a: 1}\n```", "Expecting property name"),
        ("```yaml manifest\nreplica: 2\n```", "replicas"),
        ("```yaml manifest\nresources: {memory: 512}\n```", "unit"),
        ("```yaml pod-config\nschedule: {cron: often}\n```", "cron"),
        (
            "```yaml resource\napiVersion: par.runtime/v1alpha1\nkind: LanguageAgent\n"
            "spec: {description: Count., modle: m}\n```",
            "modle",
        ),
    ],
)
def test_a_wrong_or_unchecked_block_fails(markdown, complaint, tmp_path):
    with pytest.raises(AssertionError, match=rf"(?s)page.md:\d+: .*{complaint}"):
        account_for(parse_blocks(markdown, "page.md"), tmp_path)
