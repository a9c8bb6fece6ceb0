"""Measures what the memory agent finds, and a recall's time with 10,000 and 100,000 memories.

See docs/performance/memory.md.
"""

import argparse
import random
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness.client import Client
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.machine import conditions
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import Supervisor, export_path
from benchmarks.harness.timing import milliseconds, turns, wait_until
from benchmarks.memory.quality import read_tasks, recall_at_5
from par_memory.store import Store
from par_worker.search import DEFAULT_MODEL, Embedder, Embedding

LARGE, SMALL = 100_000, 10_000
QUERIES = 40
WORDS_A_MEMORY = 20
Vectors = NDArray[np.float32]


def fill(store: Store, count: int, words: list[str], real: Vectors, model: str) -> Vectors:
    """Adds memories of random words. Each vector is a mix of two real ones and some noise."""
    choose, numbers = random.Random(0).choices, np.random.default_rng(0)
    store.add({str(at): (" ".join(choose(words, k=WORDS_A_MEMORY)), {}) for at in range(count)})
    vectors: Vectors = numbers.standard_normal((count, real.shape[1]), np.float32)
    vectors /= np.sqrt(real.shape[1])
    for _ in range(2):
        vectors += real[numbers.integers(len(real), size=count)]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    ordered = sorted(store.unembedded(model, count))
    store.set_vectors(model, {n: it.tobytes() for n, it in zip(ordered, vectors, strict=True)})
    return vectors


def agreement(store: Store, vectors: Vectors, queries: Vectors, model: str) -> Figure:
    """How many of the five truly closest vectors the search finds, given that it shortlists."""
    same = 0
    for query in queries:
        exact = {str(at) for at in np.argsort(-(vectors @ query))[:5]}
        found = store.search("", 5, Embedding(model, query.tobytes()), {})
        same += len(exact & {each.id for each in found})
    unit = f"of {5 * len(queries)}"
    return Figure("exact", "Found of the exact top 5", unit, {f"{LARGE:,}": [same]}, [], "higher")


def new_caller(par: Supervisor, label: str) -> tuple[Client, Store]:
    folder = par.data_dir / "workspaces/memory/memories"
    before = set(folder.glob("*.db"))
    client = par.client(par.create_token(label, ["memory"]))
    client.post(export_path("memory", "status"), {})
    (file,) = set(folder.glob("*.db")) - before
    return client, Store(file)


def load_model(par: Supervisor) -> Embedder:
    """Has the agent download the model, and loads the same files here."""
    wait_until(lambda: "still" not in str(par.call("memory", "status")["reason"]), "the model", 600)
    embedder = Embedder(DEFAULT_MODEL, par.data_dir / "workspaces/memory")
    if not embedder.prepare(600):
        raise BenchmarkError(embedder.unavailable_reason)
    return embedder


def measure(par: Supervisor) -> list[Figure]:
    embedder, tasks = load_model(par), read_tasks()
    names = [(task.name, task.description) for task in tasks]
    code = [(task.description, task.code) for task in tasks]
    figures = [
        recall_at_5("a description, by its name", names, embedder, par.folder / "names.db"),
        recall_at_5("code, by its description", code, embedder, par.folder / "code.db"),
    ]

    texts = [task.description for task in tasks]
    real = np.frombuffer(b"".join(embedder.embed(texts)), np.float32).reshape(len(texts), -1)
    words = " ".join(texts).split()
    clients = {}
    for size in (LARGE, SMALL):
        clients[size], store = new_caller(par, f"has-{size}")
        vectors = fill(store, size, words, real[QUERIES:], embedder.name)
        if size == LARGE:
            figures.append(agreement(store, vectors, real[:QUERIES], embedder.name))

    time = Figure("recall", "A recall", "ms", targets=[Target("at most", 10, f"{SMALL:,}")])
    for at, size in enumerate(turns([LARGE, SMALL], QUERIES)):
        ask = partial(
            clients[size].post, export_path("memory", "recall"), {"query": texts[at // 2]}
        )
        time.add(f"{size:,}", milliseconds(ask))
    forget = Figure("forget", "A forget", "ms")
    for at, size in enumerate(turns([LARGE, SMALL], 3)):
        erase = partial(clients[size].post, export_path("memory", "forget"), {"id": str(at)})
        forget.add(f"{size:,}", milliseconds(erase))

    status = par.status("memory")
    kernel = Path(f"/proc/{status['workers'][0]['pid']}/status").read_text()
    peak = int(re.findall(r"VmHWM:\s*(\d+)", kernel)[0]) / 1024
    limit = Target("at most", status["limits"]["memory"]["value"] // 2**20)
    memory = Figure("memory", "The worker's peak memory", "MiB", {"both": [peak]}, [limit])
    return [*figures, time, forget, memory]


def main() -> int:
    argparse.ArgumentParser(prog="make bench-memory", description=__doc__).parse_args()
    passed = ("HF_ENDPOINT", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT")
    with Supervisor(*(f"--pass-env={name}" for name in passed), bundled="memory") as par:
        par.wait_for_state("memory", "running", "idle", timeout=600)
        figures = measure(par)
    return Report("memory", conditions() | {"model": DEFAULT_MODEL}, figures).finish()


if __name__ == "__main__":
    sys.exit(main())
