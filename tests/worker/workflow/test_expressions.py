import pytest
import pytest_asyncio

from apkg_tools.parsing.findings import Findings
from apkg_tools.workflow_format.formulas import FormulaReader
from par_worker import AgentError
from par_worker._workflow.evaluator import Evaluator

pytestmark = pytest.mark.asyncio(loop_scope="module")

INPUT = {
    "n": 2**53 + 1,
    "digits": "007",
    "nothing": None,
    "items": [1, 2],
    "mail": [{"_id": 1, "urgent": False}, {"_id": 2, "cc": "é"}],
    "trap": "{{ 7 * 7 }} {% if %}",
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def evaluate():
    evaluator = Evaluator()

    async def run(source):
        findings = Findings("test")
        formula = FormulaReader(findings, (), ()).value(source, "input", has_item=False)
        findings.raise_errors()
        return await evaluator.evaluate(formula, {"input": INPUT})

    yield run
    await evaluator.close()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ input.n }}", 2**53 + 1),
        ("{{ input.digits }}", "007"),
        ("{{ '[1]' }}", "[1]"),
        ("{{ input.nothing }}", None),
        ("{{ input.n and input | length }}", len(INPUT)),
        ("{{ input.n > 1 }}", True),
        ("{{ input.items }}", [1, 2]),
        ("{{ input.mail[0]._id }}", 1),
        ("{{ input.mail[0].keys() }}", ["_id", "urgent"]),
        ("{{ input.mail | map(attribute='_id') | length }}", 2),
        ("{{ 'yes' if input.mail | selectattr('urgent') else 'no' }}", "no"),
        ("{{ input.keys | default('absent') }}", "absent"),
        ("{{ input.a.b.c | default(3) }}", 3),
        ("{{ not input.absent }}", True),
        ("{{ '{\"a\": 1}' | fromjson }}", {"a": 1}),
        ("{{ (input.mail[1] | tojson) + '<' }}", '{"_id": 2, "cc": "é"}<'),
        ("{{ input.items[0] }}\n", "1\n"),
        ("{{ input.items[0] }}{{ input.items[1] }}", "12"),
        ("a {{ input.mail[0] }} {{ input.nothing }}.", 'a {"_id": 1, "urgent": false} .'),
        ("{% for n in input.items %}{{ loop.index }}:{{ n }} {% endfor %}", "1:1 2:2 "),
        ("{% raw %}{{ x }}{% endraw %}", "{{ x }}"),
        ({"a": ["{{ input.items }}", 3, "plain"]}, {"a": [[1, 2], 3, "plain"]}),
        ("{{ input.trap }}", INPUT["trap"]),
        ("<{{ input.trap }}>", f"<{INPUT['trap']}>"),
        ("{{ [{'k': input.trap}] }}", [{"k": INPUT["trap"]}]),
    ],
)
async def test_values(evaluate, source, expected):
    value = await evaluate(source)
    assert value == expected and type(value) is type(expected)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ input.nmae }}", "there is no key 'nmae', only n, digits"),
        ("a {{ input.nmae }}", "add `| default"),
        ("{{ [input.nmae] }}", "there is no key 'nmae'"),
        ("{{ 'a' ~ [input.nmae] }}", "there is no key 'nmae'"),
        ("{{ input.n / 0 }}", "division by zero"),
        ("{{ input.digits.upper }}", "Call it with ()"),
        ("{{ 'nan' | float }}", "not JSON compliant"),
        ("{{ input.digits.__class__.__mro__ }}", "unsafe"),
        ("{{ range.__globals__ }}", "unsafe"),
        ("{{ input.items.append(3) }}", "unsafe"),
        ("{{ 'x' * 10**10 }}", "over 192 MB of memory"),
        ("{{ 'x'.rjust(10**10) }}", "over 192 MB of memory"),
        ("{{ 'x' * 10**7 }}", "the result is over 8 MB"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ 9 ** (9 ** 9) }}", "over 2 s of CPU"),
        pytest.param(
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "over 2 s of CPU",
            marks=pytest.mark.heavy,
        ),
    ],
)
async def test_a_failure_is_explained_and_the_next_expression_works(evaluate, source, expected):
    with pytest.raises(AgentError) as caught:
        await evaluate(source)
    assert expected in caught.value.message
    assert await evaluate("{{ 1 + 1 }}") == 2
