"""The journal, retention and the calendar, on a real database and with no server."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

from apkg_tools.manifest import Manifest, Schedule
from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.items import Items
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.model import RunFilter, RunState, Submission
from par_supervisor.features.runs.queries import Queries
from par_supervisor.features.runs.retention import Retention
from par_supervisor.features.runs.schedules import fire_due
from par_supervisor.store.database import open_database
from par_supervisor.store.migrations import MIGRATIONS
from par_supervisor.store.writer import Writer
from par_wire.errors import AgentError
from par_wire.scheduling import slots_after

NEW_YORK = ZoneInfo("America/New_York")
NOON = datetime.fromisoformat("2027-01-04T12:00:00Z").timestamp()


@pytest.fixture
def queries(tmp_path):
    db = open_database(tmp_path / "par.db")
    yield Queries(db)
    db.close()


@pytest.fixture
async def journal(tmp_path, queries):
    writer = Writer(tmp_path / "par.db")
    yield Journal(writer, 2**20)
    await writer.close()


def stored(queries, **wanted):
    return queries.page(RunFilter(**wanted), 1000, None).runs[::-1]


def adding(state=None, input=b"{}", **more):
    def add(changes):
        seq = changes.add(Submission("a", "run", input, "admin", **more))
        if state:
            changes.move(seq, state)
        return seq

    return add


def test_a_database_of_the_first_format_is_upgraded(tmp_path):
    old = sqlite3.connect(tmp_path / "old.db")
    old.executescript(f"{MIGRATIONS[0]}; INSERT INTO secrets VALUES ('a', 'KEY', 'kept');")
    old.execute("PRAGMA user_version = 1")
    old.close()
    db = open_database(tmp_path / "old.db")
    assert db.execute("SELECT value FROM secrets").fetchall() == [("kept",)]
    assert Queries(db).count(RunFilter()) == 0
    db.close()


def test_the_runs_of_the_second_format_get_their_sizes(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(
            f"""{MIGRATIONS[0]}; {MIGRATIONS[1]}; PRAGMA user_version = 2;
            INSERT INTO runs (id, agent, export, state, source, principal, depth, lane, step,
                metadata, created)
            VALUES ('1', 'a', 'x', 'queued', 'api', 'admin', 0, '', 0, '', 0);
            INSERT INTO run_values VALUES (1, 'input', zeroblob(5000));"""
        )
    with closing(open_database(tmp_path / "old.db")) as db:
        assert db.execute("SELECT * FROM run_counts").fetchall() == [("a", "queued", 1, 6024)]
        db.execute("DELETE FROM runs")
        assert db.execute("SELECT * FROM run_counts").fetchall() == [("a", "queued", 0, 0)]


async def test_writes_share_a_commit_and_one_that_fails_leaves_no_trace(journal, queries):
    def broken(changes):
        adding()(changes)
        raise ValueError("halfway")

    commits = []
    journal.on_commit.append(commits.append)
    writes = [journal.write(change) for change in [adding(), broken, *[adding()] * 99]]
    outcomes = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(outcomes[1], ValueError)
    assert [len(commit.moves) for commit in commits] == [100]
    assert queries.counts_of("a") == {"queued": 100}


async def test_runs_are_found_by_their_metadata_and_time(journal, queries):
    for context in ("x", "x\0é", "x"):
        await journal.write(adding(metadata={"context": context}))
    assert len(stored(queries, metadata={"context": "x"})) == 2
    assert len(stored(queries, metadata={"context": "x\0é"})) == 1
    assert (
        queries.count(RunFilter(changed_since=stored(queries)[0].created_at.timestamp() - 1)) == 3
    )
    assert queries.count(RunFilter(changed_since=time.time() + 1)) == 0
    assert queries.count(RunFilter(metadata={"context": "' OR 1"})) == 0


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({"max_stored_runs": 7}, range(7, 8)),
        ({"run_retention": 3600}, range(10, 11)),
        ({"max_run_storage": 2**20}, range(20, 100)),
    ],
)
async def test_retention_deletes_the_oldest_ended_runs_and_no_open_one(
    journal, queries, limit, kept
):
    await journal.write(adding())
    ended = [journal.write(adding(RunState.CANCELLED, b"1" * 10_000)) for _ in range(250)]
    seqs = await asyncio.gather(*ended)
    age = "UPDATE runs SET finished = finished - 7200, created = 0 WHERE seq < ?"
    await journal.write(lambda changes: changes.db.execute(age, (seqs[-10],)).rowcount)
    sweeping = asyncio.create_task(Retention(journal, Settings(**limit)).run())
    async with asyncio.timeout(30):
        while (left := queries.counts_of("a").get("cancelled", 0)) >= kept.stop:
            await asyncio.sleep(0.01)
    sweeping.cancel()
    assert left in kept
    assert [seq for seq in seqs if queries.by_seq(seq)] == seqs[-left:]
    assert len(stored(queries, states=[RunState.QUEUED])) == 1
    assert (queries.value(seqs[0], "input"), queries.events(seqs[0], 0)) == (b"", [])


async def test_retention_deletes_large_runs_a_few_at_a_time_and_then_their_counts(journal, queries):
    await asyncio.gather(
        *(journal.write(adding(RunState.CANCELLED, b"1" * 2**20)) for _ in range(12))
    )
    left = []
    journal.on_commit.append(lambda _: left.append(queries.count(RunFilter())))
    sweeping = asyncio.create_task(Retention(journal, Settings(run_retention=0.001)).run())
    counted = "SELECT count(*) FROM run_counts"
    async with asyncio.timeout(30):
        while await journal.write(lambda changes: changes.db.execute(counted).fetchone()[0]):
            await asyncio.sleep(0.01)
    sweeping.cancel()
    assert max(before - after for before, after in pairwise([12, *left])) <= 5


async def test_a_quick_streams_items_share_writes_and_keep_their_order(journal, queries):
    seq = await journal.write(adding(RunState.RUNNING))
    commits, items = [], Items(journal, seq)
    journal.on_commit.append(commits.append)
    sent = [b"%d" % number for number in range(900)]
    for item in sent:
        await items.add(item)
    await journal.write(lambda changes: changes.move(seq, RunState.CANCELLED))
    *streamed, ending = queries.events(seq, 2)
    assert ([event.data for event in streamed], ending.kind, len(commits)) == (sent, "state", 1)
    with pytest.raises(AgentError, match="has ended"):
        await items.add(b"1" * 2**20)


async def test_items_that_the_disk_refused_are_reported_at_the_streams_end(journal):
    items = Items(journal, await journal.write(adding(RunState.RUNNING)))
    await journal.write(lambda changes: changes.db.execute("PRAGMA max_page_count = 1").fetchall())
    await items.add(b"1" * 100_000)
    assert (await items.settle()).status == 507


def scheduled(cron, **more):
    return Manifest(name="a", version="1", schedules=[Schedule(cron=cron, export="run", **more)])


async def look(journal, manifest, now, finish=True, **settings):
    """As a supervisor does at its start and at each slot. Returns when it would look again."""

    def fire(changes):
        due = fire_due(changes, manifest, Settings(**settings), now)
        for seq, _, state in list(changes.moves) if finish else ():
            if state is RunState.QUEUED:
                changes.move(seq, RunState.FAILED)
        return due

    return await journal.write(fire)


@pytest.mark.parametrize("cron", ["30 1 * * *", "30 2 * * *"])
@pytest.mark.parametrize("day", [(2027, 3, 14), (2027, 11, 7)])
@pytest.mark.parametrize("restart_every", [420, 3600])
async def test_a_time_of_day_comes_once_when_the_clocks_change(
    journal, queries, cron, day, restart_every
):
    manifest = scheduled(cron, timezone=NEW_YORK.key)
    midnight = datetime(*day, tzinfo=NEW_YORK).timestamp()
    for seconds in range(0, 6 * 3600, restart_every):
        assert await look(journal, manifest, midnight + seconds) > midnight + seconds
    (run,) = stored(queries)
    assert run.metadata["collapsed"] == 0


def test_an_hourly_schedule_keeps_real_hours_when_the_clocks_go_back():
    start = datetime(2027, 11, 7, tzinfo=NEW_YORK).timestamp()
    slots = slots_after("0 * * * *", NEW_YORK.key, start)
    assert list(islice(slots, 4)) == [start + 3600 * n for n in (1, 2, 3, 4)]


def test_weekday_zero_is_sunday():
    slot = datetime.fromtimestamp(next(slots_after("0 9 * * 0", NEW_YORK.key, NOON)), NEW_YORK)
    assert slot.strftime("%A %F %R") == "Sunday 2027-01-10 09:00"


@pytest.mark.parametrize("restarts", [(-0.1, 0), (0, 0, 0.1), (0.1, 5), (5, -30, 0, 6)])
async def test_restarts_around_a_slot_or_a_clock_set_back_fire_it_once(journal, queries, restarts):
    manifest = scheduled("0 12 * * *", input={"n": 1})
    assert await look(journal, manifest, NOON - 600) == NOON
    for offset in restarts:
        await look(journal, manifest, NOON + offset)
    (run,) = stored(queries)
    assert (run.metadata["slot"], run.principal) == ("2027-01-04T12:00:00+00:00", "agent:a")
    assert json.loads(queries.value(1, "input")) == {"n": 1}


@pytest.mark.parametrize(("missed", "state"), [("once", "queued"), ("skip", "skipped")])
async def test_missed_slots_collapse_into_one(journal, queries, missed, state):
    manifest = scheduled("0 * * * *", missed=missed)
    await look(journal, manifest, NOON - 1)
    assert await look(journal, manifest, NOON + 5.5 * 3600, finish=False) == NOON + 6 * 3600
    (run,) = stored(queries)
    assert (run.state, run.metadata["collapsed"]) == (state, 5)


async def test_missed_skip_still_runs_a_slot_that_is_on_time(journal, queries):
    manifest = scheduled("0 * * * *", missed="skip")
    for now in (NOON - 1, NOON + 3601):
        await look(journal, manifest, now, finish=False)
    assert [run.state for run in stored(queries)] == ["queued"]


@pytest.mark.parametrize(("overlap", "second"), [("skip", "skipped"), ("allow", "queued")])
async def test_a_firing_overlaps_the_last_only_if_allowed(journal, queries, overlap, second):
    manifest = scheduled("0 * * * *", overlap=overlap)
    for now in (NOON - 1, NOON, NOON + 3600):
        await look(journal, manifest, now, finish=False)
    assert [run.state for run in stored(queries)] == ["queued", second]


async def test_overlapping_firings_are_skipped_once_the_queue_is_full(journal, queries):
    manifest = scheduled("0 * * * *", overlap="allow")
    for now in (NOON - 1, NOON, NOON + 3600, NOON + 7200):
        await look(journal, manifest, now, finish=False, max_queued_runs=2)
    runs = stored(queries)
    assert [run.state for run in runs] == ["queued", "queued", "skipped"]
    assert "--max-queued-runs" in runs[-1].error.message


async def test_a_new_schedule_does_not_make_up_for_the_past(journal, queries):
    await look(journal, scheduled("0 * * * *"), NOON - 1)
    assert await look(journal, Manifest(name="a", version="2"), NOON) is None
    await look(journal, scheduled("0 * * * *"), time.time() + 10**8)
    assert stored(queries) == []
