import asyncio
import math
import random
import sqlite3
from array import array
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from par_worker.search import Embedder, Embedding, Index, Subset, catch_up


def unit(*values):
    return array("f", [it / math.hypot(*values) for it in values]).tobytes()


def ids(hits):
    return [hit.id for hit in hits]


@pytest.fixture
def index():
    with closing(sqlite3.connect(":memory:")) as db:
        index = Index(db, {"text": 1})
        index.create_tables()
        yield index


def test_a_keyword_settles_a_near_tie_but_not_a_clear_lead_in_meaning(index):
    for id_, text in enumerate(["dog", "hound E42", "invoice E42"]):
        index.put(id_, text)
    index.set_vectors("m", {0: unit(1, 0), 1: unit(1, 0.2), 2: unit(0.2, 1)})
    assert ids(index.rank("puppy", 3, Embedding("m", unit(1, 0)))) == [0, 1, 2]
    assert ids(index.rank("puppy E42", 3, Embedding("m", unit(1, 0)))) == [1, 0, 2]


def test_another_models_vectors_are_never_compared_and_keywords_stand_in(index):
    for id_, text in enumerate(["walrus", "tea", "coffee"]):
        index.put(id_, text)
    index.set_vectors("old", {0: unit(0, 1, 0), 1: unit(1, 0, 0)})
    assert index.unembedded("new") == [2, 0, 1]
    index.set_vectors("new", {2: unit(1, 1)})
    assert ids(index.rank("walrus", 5, Embedding("new", unit(1, 0)))) == [0, 2]
    index.remove(0)
    index.set_vectors("new", {0: unit(1, 0)})
    assert ids(index.rank("walrus", 5, Embedding("new", unit(1, 0)))) == [2]


def test_the_closest_vector_is_found_among_more_than_a_shortlist_holds(index):
    gauss = random.Random(0).gauss
    vectors = [[gauss() for _ in range(64)] for _ in range(1500)]
    for id_ in range(len(vectors)):
        index.put(id_, "")
    index.set_vectors("m", {id_: unit(*it) for id_, it in enumerate(vectors)})
    near = Embedding("m", unit(*(it + gauss() / 2 for it in vectors[7])))
    assert ids(index.rank("", 1, near)) == [7]
    opposite = Embedding("m", unit(*(-it for it in vectors[7])))
    assert ids(index.rank("", 5, opposite, Subset("SELECT ?", [7]))) == [7]


async def test_a_backlog_goes_on_in_one_task_after_its_callers_stop_waiting(tmp_path):
    release, finished, batches = asyncio.Event(), asyncio.Event(), [0, 1, 1]

    async def embed_some():
        count = batches.pop()
        await release.wait()
        if not count:
            finished.set()
        return count

    await asyncio.gather(*(catch_up(tmp_path, embed_some, 0.01) for _ in range(3)))
    assert len(batches) == 2
    release.set()
    await finished.wait()


def test_the_model_gets_small_batches_and_one_at_a_time(tmp_path):
    embedder, batches = Embedder("model", tmp_path), []

    def embed(texts):
        batches.append((len(texts), embedder._one_batch.locked()))
        yield from np.ones((len(texts), 1))

    embedder._model = SimpleNamespace(embed=embed)
    assert embedder.embed(["text"] * 10) == [unit(1)] * 10
    assert batches == [(8, True), (2, True)]


def test_purge_leaves_none_of_the_copies_that_moving_rows_between_pages_makes(tmp_path):
    chance = random.Random(3)  # With this seed, SQLite 3.40 leaves such a copy.
    secrets = ["".join(chance.choices("bcdfghjklmnpqrtvwxz", k=16)) for _ in range(3000)]
    with closing(sqlite3.connect(tmp_path / "index.db")) as db:
        db.execute("PRAGMA secure_delete = ON")
        index = Index(db, {"text": 1})
        index.create_tables()
        for id_, secret in enumerate(secrets):
            index.put(id_, secret + " pad" * chance.randrange(100))
        for first in range(2):
            for id_ in range(first, len(secrets), 3):
                index.remove(id_)
        index.purge()
        db.commit()
        assert ids(index.rank(secrets[2], 5)) == [2]
    stored = (tmp_path / "index.db").read_bytes()
    assert [it for it in secrets if it[4:].encode() in stored] == secrets[2::3]
