"""The outline of every file: from the cache, or else from the parser's process."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from par_react.child import run_jobs_blocking
from par_react.knowledge.cache import Cache, content_key
from par_react.knowledge.outline import GRAMMAR_BY_SUFFIX, NO_OUTLINE, Outline, Symbol
from par_react.project import Content

# Raise this when the parser's output changes, so that cached outlines are made again.
VERSION = 1
LARGEST_FILE = 2_000_000
BATCH_CHARACTERS = 2_000_000
PARSERS = 2  # processes at a time, as many as the manifest has cores

Job = tuple[str, str]


def outline_files(files: Mapping[str, Content], cache: Cache) -> dict[str, Outline]:
    """One entry for each file. A file that can't be parsed has an empty outline."""
    keys: dict[str, bytes] = {}
    jobs: dict[bytes, Job] = {}
    for path, text in files.items():
        grammar = GRAMMAR_BY_SUFFIX.get(path.rpartition(".")[2].lower())
        if grammar and isinstance(text, str) and len(text) <= LARGEST_FILE:
            keys[path] = content_key(f"outline {VERSION} {grammar}", text)
            jobs[keys[path]] = (grammar, text)

    found = {key: json.loads(value) for key, value in cache.get(jobs).items()}
    batches = list(_batches({key: job for key, job in jobs.items() if key not in found}))
    with ThreadPoolExecutor(PARSERS) as pool:
        results = pool.map(_parse, [list(batch.values()) for batch in batches])
        for batch, outlines in zip(batches, results, strict=True):
            parsed = dict(zip(batch, outlines, strict=True))
            cache.put({key: json.dumps(value).encode() for key, value in parsed.items()})
            found |= parsed
    return {path: _restore(found[keys[path]]) if path in keys else NO_OUTLINE for path in files}


def _batches(jobs: Mapping[bytes, Job]) -> Iterator[dict[bytes, Job]]:
    batch: dict[bytes, Job] = {}
    size = 0
    for key, job in jobs.items():
        batch[key] = job
        size += len(job[1])
        if size >= BATCH_CHARACTERS:
            yield batch
            batch, size = {}, 0
    if batch:
        yield batch


def _parse(jobs: list[Job]) -> list[Any]:
    results: list[Any] = []
    while len(results) < len(jobs):
        results += run_jobs_blocking("par_react.knowledge.parse_child", jobs[len(results) :])
        if len(results) < len(jobs):
            results.append(NO_OUTLINE)  # The file that ended the child; go on after it.
    return results


def _restore(stored: list[Any]) -> Outline:
    doc, symbols, references, stems = stored
    return Outline(doc, list(map(Symbol._make, symbols)), references, stems)
