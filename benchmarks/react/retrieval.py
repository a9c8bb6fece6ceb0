"""Recall at 5 of `search_knowledge`, on model-labelled questions about the standard library.

    .venv/bin/python -m benchmarks.react.retrieval [--workspace DIR]

Every method ranks the same chunks. With --workspace, the model and the vectors are kept.
"""

import argparse
import sysconfig
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml

from par_react.config import Settings
from par_react.knowledge.cache import Cache
from par_react.knowledge.search import SearchIndex
from par_worker.search import Chunk, Embedder, words

QUESTIONS = Path(__file__).with_name("questions.yaml")
KINDS = ("direct", "paraphrased")
TOP = 5


def by_keywords(chunks: Sequence[Chunk], query: str) -> list[Chunk]:
    """The baseline: how many of the question's words a chunk contains, then how often."""
    wanted = set(words(query))

    def score(chunk: Chunk) -> tuple[int, int]:
        text = f"{chunk.path} {chunk.name} {chunk.text}".lower()
        counts = [text.count(word) for word in wanted]
        return sum(map(bool, counts)), sum(counts)

    return sorted(chunks, key=score, reverse=True)


def answers(chunk: Chunk, label: str) -> bool:
    return f"{chunk.path}::{chunk.name}.".startswith(f"{label}.")


def wait_for(embedder: Embedder) -> None:
    while not embedder.prepare(wait_seconds=60):
        if "still" not in embedder.unavailable_reason:
            raise SystemExit(embedder.unavailable_reason)
        time.sleep(0.5)


def measure(workspace: Path, model: str) -> None:
    data = yaml.safe_load(QUESTIONS.read_text())
    root = Path(sysconfig.get_path("stdlib"))
    files = {name: (root / name).read_text() for name in data["corpus"]}
    embedder = Embedder(model, workspace)
    index = SearchIndex(Cache(workspace), embedder)
    index.update(files)
    chunks = list(index.chunks.values())
    for kind in KINDS:
        for question, labels in data[kind].items():
            if not any(answers(chunk, label) for chunk in chunks for label in labels):
                raise SystemExit(f"This Python has no answer to {question!r}. Use Python 3.11.")

    wait_for(embedder)
    index.plan_embedding("")
    started = time.process_time()
    embedded = sum(iter(index.embed_batch, 0))
    lines = sum(text.count("\n") for text in files.values())
    print(f"{len(files)} files, {lines:,} lines, {len(chunks):,} chunks; {model}")
    print(f"Embedded {embedded:,} chunks in {time.process_time() - started:.0f} s of CPU\n")

    methods: dict[str, Callable[[str], list[Chunk]]] = {
        "Combined": lambda query: index.search(query, TOP),
        "BM25 alone": lambda query: [index.chunks[id_] for id_ in index.by_words(query)],
        "Embeddings alone": lambda query: index.search(query, TOP, by_words=False),
        "Keyword matching": lambda query: by_keywords(chunks, query),
    }
    total = sum(len(data[kind]) for kind in KINDS)
    print("| Method | Recall at 5 | Direct | Paraphrased |\n|---|---|---|---|")
    for name, method in methods.items():
        found = {
            kind: sum(
                any(answers(chunk, label) for chunk in method(question)[:TOP] for label in labels)
                for question, labels in data[kind].items()
            )
            for kind in KINDS
        }
        columns = " | ".join(f"{found[kind]} of {len(data[kind])}" for kind in KINDS)
        print(f"| {name} | {sum(found.values()) / total:.2f} | {columns} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--embedding-model", default=Settings().embedding_model)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.workspace or Path(scratch), arguments.embedding_model)


if __name__ == "__main__":
    main()
