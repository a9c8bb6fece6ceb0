"""Ranks documents by keywords (BM25, in SQLite's FTS5), by their embeddings, or by both."""

import heapq
import sqlite3
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import mul
from typing import NamedTuple

from par_worker.search.terms import PROSE_STOP_WORDS, match_any, terms

# The keywords' part of a score. Adding scores keeps a clear lead of either kind, which merging
# two rankings by place would lose.
KEYWORD_SHARE = 0.2
_KEYWORD_CANDIDATES = 100
_VECTOR_CANDIDATES = 400
_FUSION_CONSTANT = 60  # The usual one for reciprocal rank fusion.
# For a float's last byte, the digit "1" if the float is negative.
_SIGN_DIGITS = b"0" * 128 + b"1" * 128


class Embedding(NamedTuple):
    model: str
    vector: bytes  # float32, of unit length

    def similarity(self, vector: bytes) -> float:
        """The cosine of the angle to another vector of the same model."""
        return float(sum(map(mul, array("f", self.vector), array("f", vector))))


class Subset(NamedTuple):
    """A SELECT that gives the ids to search among."""

    sql: str
    parameters: Sequence[object] = ()


class Hit(NamedTuple):
    id: int
    score: float  # 1 at most
    has_keyword: bool


class Index:
    """The tables `terms` and `vectors` in your own database, so one transaction covers both.

    `weights` names the fields of a document, and says how much a keyword counts in each.
    It needs no library beyond Python's, so an agent that uses it installs nothing.
    """

    def __init__(
        self,
        db: sqlite3.Connection,
        weights: Mapping[str, float],
        stop_words: Collection[str] = PROSE_STOP_WORDS,
    ) -> None:
        self._db = db
        self._weights = weights
        self._stop_words = stop_words

    def create_tables(self) -> None:
        for statement in (
            f"""CREATE VIRTUAL TABLE IF NOT EXISTS terms
                USING fts5({", ".join(self._weights)}, tokenize='porter unicode61')""",
            """CREATE TABLE IF NOT EXISTS vectors
               (id INTEGER PRIMARY KEY, model TEXT NOT NULL DEFAULT '', signs BLOB, vector BLOB)""",
            "CREATE INDEX IF NOT EXISTS signs_by_model ON vectors (model, signs)",
        ):
            self._db.execute(statement)

    def put(self, id_: int, *fields: str) -> None:
        """Adds a document. It is found by keywords at once, and by meaning after `set_vectors`."""
        columns = ", ".join(self._weights)
        self._db.execute(
            f"REPLACE INTO terms (rowid, {columns}) VALUES (?{', ?' * len(fields)})",
            (id_, *(" ".join(terms(field)) for field in fields)),
        )
        self._db.execute("REPLACE INTO vectors (id) VALUES (?)", (id_,))

    def remove(self, id_: int) -> None:
        self._db.execute("DELETE FROM terms WHERE rowid = ?", (id_,))
        self._db.execute("DELETE FROM vectors WHERE id = ?", (id_,))

    def purge(self) -> None:
        """Commits, and rewrites the whole database so that nothing deleted is left in it."""
        # The keyword index keeps the words of removed documents until it is merged.
        self._db.execute("INSERT INTO terms (terms) VALUES ('optimize')")
        self._db.commit()
        # A row that moved between pages can leave a copy behind, which secure_delete misses.
        self._db.execute("VACUUM")

    def unembedded(self, model: str, count: int = -1) -> list[int]:
        """Documents that have no vector from this model. Those with none at all come first."""
        rows = self._db.execute(
            """SELECT id FROM vectors WHERE model < :model
               UNION ALL SELECT id FROM vectors WHERE model > :model LIMIT :count""",
            {"model": model, "count": count},
        )
        return [id_ for (id_,) in rows]

    def set_vectors(self, model: str, vectors: Mapping[int, bytes]) -> None:
        """Ignores a document that has been removed meanwhile."""
        self._db.executemany(
            "UPDATE vectors SET model = ?, signs = ?, vector = ? WHERE id = ?",
            [(model, _signs(vector), vector, id_) for id_, vector in vectors.items()],
        )

    def rank(
        self,
        query: str,
        count: int,
        embedding: Embedding | None = None,
        among: Subset | None = None,
    ) -> list[Hit]:
        """The best documents for the query and its embedding. Of equals, the newest is first."""
        keywords = self._by_keywords(query, max(count, _KEYWORD_CANDIDATES), among)
        scores = keywords
        if embedding:
            near = self._near(embedding, max(count, _VECTOR_CANDIDATES), among)
            if cosines := self._cosines(embedding, {*near, *keywords}):
                # A document with no vector yet is taken to be as close as its keywords suggest.
                closest = max(cosines.values())
                cosines = {id_: closest * share for id_, share in keywords.items()} | cosines
                scores = {
                    id_: (1 - KEYWORD_SHARE) * cosine + KEYWORD_SHARE * keywords.get(id_, 0)
                    for id_, cosine in cosines.items()
                }
        best = heapq.nlargest(count, scores, key=lambda id_: (scores[id_], id_))
        return [Hit(id_, scores[id_], id_ in keywords) for id_ in best]

    def _by_keywords(self, query: str, count: int, among: Subset | None) -> dict[int, float]:
        """Each match's BM25 score, as a share of the best one."""
        if not (expression := match_any(query, self._stop_words)):
            return {}
        # The plus keeps SQLite from running the match again for each id of the subset.
        rows = self._db.execute(
            f"""SELECT rowid, bm25(terms, {", ".join(map(str, self._weights.values()))}) AS score
                FROM terms WHERE terms MATCH ? {f"AND +rowid IN ({among.sql})" if among else ""}
                ORDER BY score, rowid DESC LIMIT ?""",
            (expression, *(among.parameters if among else ()), count),
        ).fetchall()
        return {id_: score / rows[0][1] for id_, score in rows}

    def _near(self, embedding: Embedding, count: int, among: Subset | None) -> list[int]:
        """A shortlist: the vectors whose components most often have the query's signs.

        Signs are a 32nd of a vector's size, so all are read from disk, and none is kept in memory.
        """
        wanted = int.from_bytes(_signs(embedding.vector))
        rows = self._db.execute(
            f"""SELECT id, signs FROM vectors
                WHERE model = ? {f"AND +id IN ({among.sql})" if among else ""}""",
            (embedding.model, *(among.parameters if among else ())),
        )
        distances = (((int.from_bytes(signs) ^ wanted).bit_count(), -id_) for id_, signs in rows)
        return [-negated for _, negated in heapq.nsmallest(count, distances)]

    def _cosines(self, embedding: Embedding, ids: Iterable[int]) -> dict[int, float]:
        select = "SELECT vector FROM vectors WHERE id = ? AND model = ?"
        return {
            id_: embedding.similarity(vector)
            for id_ in ids
            for (vector,) in self._db.execute(select, (id_, embedding.model))
        }


def _signs(vector: bytes) -> bytes:
    """One bit for each little-endian float32."""
    digits = vector[3::4].translate(_SIGN_DIGITS)
    return int(digits, 2).to_bytes((len(digits) + 7) // 8)


def fuse(*orders: Sequence[int]) -> list[int]:
    """Merges rankings that have no scores, by reciprocal rank fusion."""
    scores: dict[int, float] = defaultdict(float)
    for order in orders:
        for place, id_ in enumerate(order, start=1):
            scores[id_] += 1 / (_FUSION_CONSTANT + place)
    return sorted(scores, key=lambda id_: -scores[id_])
