"""The feedback learner: fixes that worked, kept in the workspace for the caller they worked for."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from pydantic import BaseModel

from par_builder.prompts import prompt
from par_builder.repair.diffs import Edit, apply_edit
from par_builder.repair.records import Fix, Source
from par_builder.repair.trees import read_tree, with_imports
from par_builder.settings import settings_of
from par_worker import AgentError, Context

_FORMAT = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS lessons (
    caller TEXT, digest TEXT, lesson TEXT, uses INTEGER, last_used TEXT,
    PRIMARY KEY (caller, digest));
PRAGMA user_version = {_FORMAT};
"""
_LESSONS_IN_A_PROMPT = 5
_LARGEST_LESSON = 20_000
_STOP_WORDS = {
    *("that", "this", "with", "from", "each", "every", "give", "into", "have", "then", "them"),
    *("name", "return", "import", "object", "defined", "error", "python", "agent", "what"),
}


class Lesson(BaseModel):
    signature: str
    kind: str
    root_cause: str
    suggested_fix: str
    edits: list[Edit]
    learnt_from: Source
    purpose: str


class StoredLesson(Lesson):
    uses: int
    last_used: datetime


class Learner:
    def __init__(self, ctx: Context) -> None:
        self._path = ctx.workspace / "history.db"
        self._caller = json.dumps([ctx.caller.agent, ctx.caller.principal])
        self._keep = settings_of(ctx).history_entries

    def lessons(self) -> list[StoredLesson]:
        """This caller's lessons, the most recently used first."""
        query = "SELECT lesson, uses, last_used FROM lessons WHERE caller = ? ORDER BY 3 DESC"
        with self._database() as db:
            rows = db.execute(query, [self._caller]).fetchall()
        return [StoredLesson(**json.loads(text), uses=n, last_used=at) for text, n, at in rows]

    def learn(self, lesson: Lesson) -> None:
        text = lesson.model_dump_json()
        if len(text) > _LARGEST_LESSON:  # A rewrite that large will never fit other code.
            return
        identity = lesson.model_dump_json(include={"signature", "edits"})
        digest, now = hashlib.sha256(identity.encode()).hexdigest(), datetime.now(UTC).isoformat()
        with self._database() as db:
            db.execute(
                "INSERT INTO lessons VALUES (?, ?, ?, 1, ?) ON CONFLICT (caller, digest)"
                " DO UPDATE SET uses = uses + 1, last_used = excluded.last_used",
                [self._caller, digest, text, now],
            )
            db.execute(
                "DELETE FROM lessons WHERE rowid IN (SELECT rowid FROM lessons WHERE caller = ?"
                " ORDER BY last_used DESC LIMIT -1 OFFSET ?)",
                [self._caller, self._keep],
            )

    def clear(self) -> int:
        with self._database() as db:
            return db.execute("DELETE FROM lessons WHERE caller = ?", [self._caller]).rowcount

    def known_fixes(self, signature: str, source: str) -> list[Fix]:
        return [
            Fix(source="memory", code=code, **lesson.model_dump(include=set(Fix.model_fields)))
            for lesson in self.lessons()
            if lesson.signature == signature and (code := _applied(source, lesson.edits))
        ]

    def advice(self, topic: str) -> str:
        """A paragraph for a prompt, of the lessons that share the most words with the topic."""
        words = _words(topic)
        scored = [
            (len(words & _words(f"{each.purpose} {each.signature} {each.root_cause}")), each)
            for each in self.lessons()
        ]
        scored.sort(key=lambda pair: -pair[0])
        lines = [
            f"- {each.signature}: {each.root_cause[:300]} {each.suggested_fix[:300]}"
            for score, each in scored[:_LESSONS_IN_A_PROMPT]
            if score
        ]
        return prompt("lessons", lessons="\n".join(lines)) if lines else ""

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=10)) as db:
            [found] = db.execute("PRAGMA user_version").fetchone()
            if found == 0:
                db.executescript(_SCHEMA)
            elif found != _FORMAT:
                message = f"history.db has format {found}. Move it aside, or use a newer PAR."
                raise AgentError("unknown_format", message, 503)
            with db:
                yield db


def _applied(source: str, edits: list[Edit]) -> str | None:
    for edit in edits:
        if not edit.old:
            module = read_tree(source) if read_tree(edit.new) else None
            edited = with_imports(module, [edit.new]).code if module else None
        else:
            edited = apply_edit(source, edit)
        if edited is None:
            return None
        source = edited
    return source


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]{4,}", text.lower())) - _STOP_WORDS
