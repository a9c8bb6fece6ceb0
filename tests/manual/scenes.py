"""What a page takes for granted: the reader's own files, and what the model says."""

from tests.agents.builder import samples as builder
from tests.support.model_server import Say
from tests.support.react import FIX, PYTEST, SHOP, act, finish
from tests.support.team import parser_replies
from tests.support.web import format_reply

_SLUG = 'def slugify(text: str) -> str:\n    return "-".join(text.lower().split())\n'
_TEST_SLUG = (
    "from slug import slugify\n\n\n"
    'def test_slugify() -> None:\n    assert slugify("A b") == "a-b"\n'
)
_SHOP = {f"shop/{name}": text for name, text in SHOP.items()}


def _code(files):
    return {"plan": "", "artifacts": [{"filename": n, "code": code} for n, code in files.items()]}


_WRITES_SLUG = _code({"slug.py": _SLUG, "test_slug.py": _TEST_SLUG})
_MENDS_SHOP = _code({"shop/pricing.py": SHOP["shop/pricing.py"].replace("// 10", "// 100")})
_ALL_TIME = {"since": "2000-01-01T00:00:00Z", "until": "2100-01-01T00:00:00Z"}

FILES = {
    "docs/agents/builder.md": {
        "data/sales.csv": builder.SALES,
        "new-data/sales.csv": "revenue\n1\n2\n",
    },
    "docs/agents/coder.md": _SHOP,
    "docs/agents/react.md": _SHOP,
}

REPLIES = {
    "docs/agents/builder.md": [
        builder.SALES_SPEC,
        builder.coder_reply(builder.SALES_LOGIC, builder.SALES_TEST),
        builder.INBOX_SPEC,
        {"steps": builder.INBOX_STEPS},
    ],
    "docs/agents/chat.md": ["Noted.", "Anything without wheat."],
    "docs/agents/coder.md": [_WRITES_SLUG, _MENDS_SHOP],
    "docs/agents/orchestrator.md": parser_replies(),
    "docs/agents/react.md": [FIX, act("run_python", code=PYTEST), finish(), finish()],
    "docs/agents/research.md": [format_reply()],
    "docs/agents/router.md": ["Paris.", _WRITES_SLUG, _code({"test_more.py": _TEST_SLUG})],
    "docs/models.md": ["It is short.", "Once upon a time.", "Hat."],
    "docs/tools.md": [Say(tool_calls=[("list_mail", _ALL_TIME)])],
    "docs/tutorial.md": ["Your order A1 shipped on Monday."] * 2,
    "docs/workflows.md": ["Lunch is at noon on Friday."],
}
