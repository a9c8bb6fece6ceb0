"""The export: search, read and draft, and again while the answer has gaps."""

import asyncio
import logging
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field, StringConstraints

from par_research.draft import Claim, Source, find_quote, write_draft
from par_research.pages import Page, Skipped, read_page
from par_research.search import search
from par_research.settings import Settings
from par_worker import AgentError, Context, current_context
from par_worker.model import Usage
from par_worker.settings import parse_settings
from par_worker.steps import in_step

NO_ANSWER = "No page that could be read supports an answer."
_QUERY_CHARACTERS = 400

Question = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]
FinishReason = Literal["done", "max_searches", "max_sources", "budget", "error"]

logger = logging.getLogger(__name__)
# Check the settings at start, so that `config set` refuses a bad one and keeps the old workers.
parse_settings(Settings, current_context().settings)


class Findings(BaseModel):
    answer: str = Field(description="Each claim ends in [n], which is the nth of the sources.")
    sources: list[Source]
    unsupported: list[str] = Field(description="Claims left out, as no page has their quote.")
    skipped: list[Skipped] = Field(description="Links that could not be read.")
    finish_reason: FinishReason
    usage: Usage


async def research(
    question: Question, ctx: Context, max_sources: Annotated[int, Field(ge=1, le=20)] = 5
) -> Findings:
    """Answers a question from the web, reading at most `max_sources` pages, and quotes them."""
    inquiry = Inquiry(ctx, parse_settings(Settings, ctx.settings), question)
    try:
        reason = await inquiry.run(max_sources)
    except AgentError as error:
        if not inquiry.claims:
            raise
        # A later round failed, and the answer so far is still worth having.
        logger.warning("Stopped early: %s", error.message)
        reason = "budget" if error.code == "budget_exceeded" else "error"
    return inquiry.findings(reason)


class Inquiry:
    """What has been searched, read and claimed for one question."""

    def __init__(self, ctx: Context, settings: Settings, question: str) -> None:
        self.ctx, self.settings, self.question = ctx, settings, question
        self.tried: set[str] = set()
        self.pages: list[Page] = []
        self.skipped: list[Skipped] = []
        self.claims: list[Claim] = []

    async def run(self, max_sources: int) -> FinishReason:
        searched: list[str] = []
        query = self.question[:_QUERY_CHARACTERS]
        while True:
            searched.append(query)
            is_last = len(searched) == self.settings.max_searches
            # Each search but the last leaves half of the remaining pages for the gaps.
            goal = max_sources if is_last else (len(self.pages) + max_sources + 1) // 2
            await self._read(await search(self.ctx, self.settings, query), query, goal)
            draft = await write_draft(self.ctx, self.settings, self.question, searched, self.pages)
            self.claims = draft.claims or self.claims
            query = (draft.next_query or "").strip()[:_QUERY_CHARACTERS]
            if not query:
                return "done"
            if len(self.pages) >= max_sources:
                return "max_sources"
            if is_last:
                return "max_searches"

    async def _read(self, links: list[str], query: str, goal: int) -> None:
        """Reads links side by side until there are `goal` pages. The next replaces a dead one."""
        links = [link for link in links if link not in self.tried]
        read, about = partial(read_page, self.settings), f"{query} {self.question}"
        while batch := links[: goal - len(self.pages)]:
            links = links[len(batch) :]
            self.tried.update(batch)
            steps = [in_step(self.ctx, "read", read, link, about) for link in batch]
            for page in await asyncio.gather(*steps):
                if isinstance(page, Skipped):
                    self.skipped.append(page)
                elif all(page.url != each.url for each in self.pages):  # Redirects can meet.
                    self.pages.append(page)

    def findings(self, reason: FinishReason) -> Findings:
        """Builds the answer from checked claims alone, so it has no text that lacks a source."""
        sentences, unsupported = [], []
        sources: list[Source] = []
        for claim in self.claims:
            if source := find_quote(claim.quote, self.pages):
                if source not in sources:
                    sources.append(source)
                sentences.append(f"{claim.text.strip()} [{sources.index(source) + 1}]")
            else:
                unsupported.append(claim.text)
        return Findings(
            answer=" ".join(sentences) or NO_ANSWER,
            sources=sources,
            unsupported=unsupported,
            skipped=self.skipped,
            finish_reason=reason,
            usage=self.ctx.model.usage,
        )
