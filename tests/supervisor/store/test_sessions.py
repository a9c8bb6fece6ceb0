"""What ends a session or a link, apart from its token."""

import contextlib
import time

import pytest

from par_supervisor.store import sessions
from par_supervisor.store.database import open_database
from par_supervisor.store.sessions import Session, SessionStore
from par_supervisor.store.writer import Writer


@pytest.fixture
async def store_with(tmp_path):
    with contextlib.closing(open_database(tmp_path / "par.db")) as db:
        writer = Writer(tmp_path / "par.db")
        yield lambda admin_token: SessionStore(db, writer, admin_token)
        await writer.close()


async def test_a_link_and_then_a_key_expire(store_with, monkeypatch):
    store, session = store_with("admin-token"), Session.begin("admin")
    link, key = [(await store.issue(session, kind)).encode() for kind in ("link", "key")]
    assert store.find(link, "link") == store.find(key) == session
    assert store.find(link) is store.find(key, "link") is None
    later = time.time() + sessions.LINK_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert (store.find(link, "link"), store.find(key)) == (None, session)
    later = session.expires
    assert store.find(key) is None


async def test_a_link_is_exchanged_once_though_two_have_found_it(store_with):
    store, session = store_with("admin-token"), Session.begin("admin")
    link = (await store.issue(session, "link")).encode()
    assert store.find((await store.exchange(link, session)).encode()) == session
    assert await store.exchange(link, session) is None


async def test_another_admin_token_ends_every_session(store_with):
    key = (await store_with("admin-token").issue(Session.begin("admin"), "key")).encode()
    assert store_with("admin-token").find(key)
    assert store_with("another-token").find(key) is None
