"""Reads a page, and keeps the passages that bear on the question."""

import asyncio
import base64
import json
import re
from contextlib import closing
from itertools import groupby
from pathlib import Path

from pydantic import BaseModel

from par_research.fetch import Download, Unreadable, download
from par_research.settings import Settings
from par_worker.processes import PythonProcess
from par_worker.search import Chunk, WordIndex

_EXTRACT = str(Path(__file__).with_name("extract.py"))
# Up to 1,000 characters, ending with a line, a sentence or a word where one is in reach.
_PASSAGE = re.compile(r".{1,1000}\Z|.{400,999}\n|.{400,998}[.!?]\s|.{400,999}\s|.{1000}", re.DOTALL)


class Page(BaseModel):
    url: str
    title: str
    passages: list[str]


class Skipped(BaseModel):
    url: str
    reason: str


async def read_page(settings: Settings, url: str, query: str) -> Page | Skipped:
    try:
        file = await download(url, settings)
        title, text = await _extract(file)
    except Unreadable as error:
        return Skipped(url=url, reason=str(error))
    passages = await asyncio.to_thread(best_passages, text, query, settings.page_characters)
    return Page(url=file.url, title=title or file.url, passages=passages)


async def _extract(file: Download) -> tuple[str, str]:
    job = file._asdict() | {"body": base64.b64encode(file.body).decode()}
    done = await PythonProcess(_EXTRACT).run(json.dumps(job))
    if done.returncode:
        raise Unreadable("Its text can't be read within the limits of time and memory.")
    result = json.loads(done.stdout)
    if not result.get("text"):
        raise Unreadable(f"Its text can't be read: {result.get('error', 'it has none')}.")
    return result["title"], result["text"]


def best_passages(text: str, query: str, characters: int) -> list[str]:
    """The best matches that fit, and then the page's start, in the page's order."""
    pieces = _PASSAGE.findall(text)
    with closing(WordIndex()) as index:
        index.add({n: Chunk("", "", n, n, piece) for n, piece in enumerate(pieces)})
        ranked = index.search(query, len(pieces))
    kept = set()
    for n in dict.fromkeys([*ranked, *range(len(pieces))]):
        characters -= len(pieces[n])
        if characters < 0:
            break
        kept.add(n)
    # Neighbours are joined again, so that a quote can run from one into the next.
    runs = groupby(range(len(pieces)), kept.__contains__)
    return ["".join(pieces[n] for n in run).strip() for is_kept, run in runs if is_kept]
