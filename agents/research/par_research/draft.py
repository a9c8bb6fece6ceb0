"""Asks the model for claims, and checks each one's quote against the pages."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from par_research.pages import Page
from par_research.settings import Settings
from par_worker import AgentError, Context

_PROMPT = Path(__file__).with_name("prompt.txt").read_text()
_SHORTEST_QUOTE = 10  # A word or two can be found on any page.
# Models straighten quotation marks and dashes. Each maps to one character, so positions hold.
_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2011\u2013\u2014", "''\"\"----")
# Strict decoding needs closed objects.
_CLOSED = ConfigDict(json_schema_extra={"additionalProperties": False})


class Claim(BaseModel):
    model_config = _CLOSED
    quote: str
    text: str


class Draft(BaseModel):
    model_config = _CLOSED
    claims: list[Claim]
    next_query: str | None


class Source(BaseModel):
    url: str
    title: str
    quote: str


async def write_draft(
    ctx: Context, settings: Settings, question: str, searched: list[str], pages: Sequence[Page]
) -> Draft:
    # As JSON strings, a page can't end its own part of the prompt. The model is given no tools.
    data = {"question": question, "searched": searched, "pages": [p.model_dump() for p in pages]}
    messages = [
        {"role": "system", "content": _PROMPT},
        {"role": "user", "content": json.dumps(data, ensure_ascii=False)},
    ]
    for _ in range(2):
        reply = await ctx.model.complete(
            messages,
            schema=Draft.model_json_schema(),
            temperature=settings.temperature,
            max_tokens=settings.max_tokens,
        )
        if isinstance(reply.parsed, dict):
            with suppress(ValidationError):
                return Draft.model_validate({"next_query": None} | reply.parsed)
    fix = "Use a stronger model." if reply.is_whole else "Raise settings.max_tokens."
    raise AgentError("unreadable_reply", f"The model twice gave no readable claims. {fix}", 502)


def find_quote(quote: str, pages: Sequence[Page]) -> Source | None:
    """The first page that has the quote, with the quote as that page spells it."""
    words = unicodedata.normalize("NFC", quote).translate(_PLAIN).split()
    if len("".join(words)) < _SHORTEST_QUOTE:
        return None
    pattern = re.compile(r"\s+".join(map(re.escape, words)))
    for page in pages:
        for passage in page.passages:
            if found := pattern.search(passage.translate(_PLAIN)):
                written = passage[found.start() : found.end()]
                return Source(url=page.url, title=page.title, quote=written)
    return None
