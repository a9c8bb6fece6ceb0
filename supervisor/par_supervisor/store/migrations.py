"""The database's tables, as the steps that bring each of its formats to the next.

A format's number is how many steps have been applied. To change a table, add a step to the end of
MIGRATIONS. Never change a released step.
"""

from par_wire.models import ledger_tables

_AGENTS = """
CREATE TABLE packages (
    digest TEXT PRIMARY KEY,
    manifest TEXT NOT NULL,
    warnings TEXT NOT NULL,
    exports TEXT  -- As its worker reported them. NULL until it has started once.
);
CREATE TABLE agents (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL REFERENCES packages,
    previous_digest TEXT REFERENCES packages,
    offered_digest TEXT,  -- What --packages or --bundled last deployed.
    bundled INTEGER NOT NULL,
    overrides TEXT NOT NULL,
    stopped INTEGER NOT NULL
);
CREATE TABLE secrets (
    agent TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (agent, key)
);
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    label TEXT NOT NULL UNIQUE,
    hash BLOB NOT NULL UNIQUE,
    admin INTEGER NOT NULL,
    agents TEXT,  -- NULL for all.
    created TEXT NOT NULL
);
"""

# Times are Unix seconds.
_RUNS = """
CREATE TABLE runs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    export TEXT NOT NULL,
    state TEXT NOT NULL,
    source TEXT NOT NULL,
    principal TEXT NOT NULL,
    caller TEXT,  -- The agent that published it.
    depth INTEGER NOT NULL,
    lane TEXT NOT NULL,  -- An agent's runs of one lane go in order, one at a time. '' for none.
    step INTEGER NOT NULL,
    metadata TEXT NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0,
    retries INTEGER NOT NULL DEFAULT 0,  -- Those that nobody asked for, since the last resume.
    not_before REAL NOT NULL DEFAULT 0,
    version TEXT,
    usage TEXT,
    error TEXT,
    created REAL NOT NULL,
    started REAL,
    finished REAL
);
CREATE INDEX runs_by_agent ON runs (agent);
CREATE INDEX runs_by_state ON runs (state);
CREATE INDEX runs_by_agent_state ON runs (agent, state);
CREATE INDEX runs_by_principal ON runs (principal);
CREATE INDEX runs_by_principal_agent ON runs (principal, agent);
CREATE INDEX runs_by_source ON runs (source);
CREATE INDEX runs_by_source_agent ON runs (source, agent);
CREATE INDEX runs_open ON runs (agent, lane) WHERE finished IS NULL;
CREATE INDEX runs_ended ON runs (finished) WHERE finished IS NOT NULL;

-- Apart from its run, so that a change of state doesn't write a large input again.
CREATE TABLE run_values (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    name TEXT NOT NULL,  -- input, output, checkpoint or pause.
    data BLOB NOT NULL,
    PRIMARY KEY (run, name)
);
CREATE TABLE run_events (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    id INTEGER NOT NULL,
    kind TEXT NOT NULL,
    total INTEGER NOT NULL,  -- The size of the run's events up to and with this one.
    data BLOB NOT NULL,
    PRIMARY KEY (run, id)
);
CREATE TABLE run_keys (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    principal TEXT NOT NULL,
    key TEXT NOT NULL,
    fingerprint BLOB NOT NULL
);
CREATE INDEX run_keys_by_key ON run_keys (principal, key);

CREATE TABLE run_counts (
    agent TEXT NOT NULL,
    state TEXT NOT NULL,
    runs INTEGER NOT NULL,
    PRIMARY KEY (agent, state)
) WITHOUT ROWID;
CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
    INSERT INTO run_counts VALUES (new.agent, new.state, 1)
        ON CONFLICT DO UPDATE SET runs = runs + 1;
END;
CREATE TRIGGER run_moved AFTER UPDATE OF state ON runs BEGIN
    UPDATE run_counts SET runs = runs - 1 WHERE agent = old.agent AND state = old.state;
    INSERT INTO run_counts VALUES (new.agent, new.state, 1)
        ON CONFLICT DO UPDATE SET runs = runs + 1;
END;
CREATE TRIGGER run_deleted AFTER DELETE ON runs BEGIN
    UPDATE run_counts SET runs = runs - 1 WHERE agent = old.agent AND state = old.state;
END;

CREATE TABLE schedules (
    agent TEXT NOT NULL,
    key TEXT NOT NULL,
    handled_until REAL NOT NULL,
    PRIMARY KEY (agent, key)
)
"""

# Counts each agent's bytes, so that one agent's runs can't crowd out another's.
_RUN_SIZES = """
ALTER TABLE runs ADD COLUMN size INTEGER NOT NULL DEFAULT 0;  -- As queued, or as it last ended.
ALTER TABLE run_counts ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0;
UPDATE runs SET size = 1024 + length(metadata)
    + (SELECT total(length(data)) FROM run_values WHERE run = seq)
    + (SELECT total(length(data) + 64) FROM run_events WHERE run = seq);
UPDATE run_counts SET bytes = (
    SELECT total(size) FROM runs WHERE agent = run_counts.agent AND state = run_counts.state
);
CREATE INDEX runs_ended_by_agent ON runs (agent, finished) WHERE finished IS NOT NULL;

DROP TRIGGER run_added;
DROP TRIGGER run_moved;
DROP TRIGGER run_deleted;
CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
    INSERT INTO run_counts VALUES (new.agent, new.state, 1, new.size)
        ON CONFLICT DO UPDATE SET runs = runs + 1, bytes = bytes + new.size;
END;
CREATE TRIGGER run_moved AFTER UPDATE OF state, size ON runs BEGIN
    UPDATE run_counts SET runs = runs - 1, bytes = bytes - old.size
        WHERE agent = old.agent AND state = old.state;
    INSERT INTO run_counts VALUES (new.agent, new.state, 1, new.size)
        ON CONFLICT DO UPDATE SET runs = runs + 1, bytes = bytes + new.size;
END;
CREATE TRIGGER run_deleted AFTER DELETE ON runs BEGIN
    UPDATE run_counts SET runs = runs - 1, bytes = bytes - old.size
        WHERE agent = old.agent AND state = old.state;
END
"""

# See stamp.py.
_STAMP = """
CREATE TABLE stamp (id TEXT NOT NULL, changes INTEGER NOT NULL);
INSERT INTO stamp VALUES (lower(hex(randomblob(16))), 0);
""" + ";".join(
    f"CREATE TRIGGER stamp_{table}_{change} AFTER {change} ON {table}"
    " BEGIN UPDATE stamp SET changes = changes + 1; END"
    for table in ("agents", "secrets", "tokens")
    for change in ("insert", "update", "delete")
)

# See secrets.py, which encrypts the values.
_SECRETS_KEY = "CREATE TABLE secrets_key (id TEXT NOT NULL, old_pages_remain INTEGER NOT NULL)"

# Durable runs: their steps, what they wait for, and the version that they began on.
_STEPS = """
ALTER TABLE runs ADD COLUMN digest TEXT;  -- The package that must finish it, until it ends.
ALTER TABLE runs ADD COLUMN durable INTEGER NOT NULL DEFAULT 0;  -- It goes on by itself.
ALTER TABLE runs ADD COLUMN steps INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN steps_size INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN steps_at_crash INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tokens ADD COLUMN approve TEXT NOT NULL DEFAULT '[]';
DROP INDEX runs_open;
CREATE INDEX runs_open ON runs (agent, lane, state) WHERE finished IS NULL;
CREATE INDEX runs_by_digest ON runs (digest) WHERE digest IS NOT NULL;
CREATE TRIGGER run_let_go AFTER UPDATE OF digest ON runs
WHEN old.digest IS NOT NULL AND new.digest IS NULL BEGIN
    DELETE FROM packages WHERE digest = old.digest
        AND NOT EXISTS (SELECT 1 FROM runs WHERE digest = old.digest)
        AND NOT EXISTS (
            SELECT 1 FROM agents WHERE name = old.agent AND old.digest IN (digest, previous_digest)
        );
END;

CREATE TABLE run_steps (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    position TEXT NOT NULL,
    name TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    form TEXT NOT NULL,  -- A StepForm.
    retake INTEGER NOT NULL DEFAULT 0,  -- A resume takes it again.
    answered_by TEXT,
    started REAL NOT NULL,
    ended REAL NOT NULL,
    input TEXT NOT NULL,
    told TEXT NOT NULL,
    value BLOB NOT NULL,
    UNIQUE (run, position)
);
CREATE INDEX run_steps_in_order ON run_steps (run);
CREATE TABLE run_waits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    position TEXT NOT NULL,
    name TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    answerer TEXT,  -- caller or approver. NULL for a sleep.
    started REAL NOT NULL,
    until REAL,
    ended REAL,
    answered_by TEXT,
    input TEXT NOT NULL,
    answer BLOB,
    UNIQUE (run, position)
);
CREATE INDEX run_waits_due ON run_waits (until) WHERE ended IS NULL AND until IS NOT NULL
"""

_MODEL_CALLS = """
ALTER TABLE runs ADD COLUMN callee_usage TEXT;
CREATE TABLE model_calls (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    version TEXT NOT NULL,
    operation TEXT NOT NULL,
    model TEXT NOT NULL,
    endpoint TEXT NOT NULL,
    status INTEGER NOT NULL,
    error TEXT,
    started REAL NOT NULL,
    seconds REAL NOT NULL,
    request_id TEXT,
    run TEXT,
    principal TEXT,
    estimated INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cost REAL
);
CREATE INDEX model_calls_by_agent ON model_calls (agent);
CREATE INDEX model_calls_by_run ON model_calls (run) WHERE run IS NOT NULL;
CREATE TABLE model_prompts (
    call INTEGER PRIMARY KEY REFERENCES model_calls ON DELETE CASCADE,
    agent TEXT NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX model_prompts_by_agent ON model_prompts (agent)
"""

_CALLBACKS = """
ALTER TABLE runs ADD COLUMN callback_url TEXT;
CREATE TABLE callback_key (key BLOB NOT NULL);
INSERT INTO callback_key VALUES (randomblob(32));
-- Those yet to be delivered. They outlast their runs.
CREATE TABLE callbacks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT NOT NULL,
    principal TEXT NOT NULL,
    url TEXT NOT NULL,
    host TEXT,  -- The entry of --allow-callback that covers it, once that is looked up.
    created REAL NOT NULL,
    tries INTEGER NOT NULL DEFAULT 0,
    not_before REAL NOT NULL DEFAULT 0,
    body BLOB NOT NULL
);
CREATE INDEX callbacks_due ON callbacks (host, not_before);
CREATE INDEX callbacks_by_run ON callbacks (run)
"""

_AUDIT = """
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    time REAL NOT NULL,
    principal TEXT NOT NULL,
    label TEXT,
    action TEXT NOT NULL,
    nth INTEGER NOT NULL,  -- Among the events of this principal and action.
    agent TEXT,
    details TEXT NOT NULL,
    error TEXT
);
CREATE INDEX audit_by_agent ON audit (agent);
CREATE INDEX audit_alike ON audit (principal, action, nth);
ALTER TABLE tokens ADD COLUMN manage TEXT NOT NULL DEFAULT '[]';
ALTER TABLE tokens ADD COLUMN expires REAL;
ALTER TABLE tokens ADD COLUMN rate TEXT;
-- The manifest that an admin last deployed, for each agent that a --manage token has changed since.
CREATE TABLE allowances (agent TEXT PRIMARY KEY, manifest TEXT NOT NULL)
"""

_HISTORY = f"""
-- Ordered by time first, so that one reading of many agents changes few pages.
CREATE TABLE history (
    step INTEGER NOT NULL,  -- The length of its interval.
    time INTEGER NOT NULL,  -- The start of its interval.
    agent TEXT NOT NULL,  -- '' for the fleet.
    memory INTEGER NOT NULL,  -- The highest reading. All further columns are sums.
    span REAL NOT NULL,  -- The seconds that its readings cover.
    cpu REAL NOT NULL,
    tokens INTEGER NOT NULL,
    cost REAL NOT NULL,
    restarts INTEGER NOT NULL,
    errors INTEGER NOT NULL,
    seconds REAL NOT NULL,
    {", ".join(f"bucket{number} INTEGER NOT NULL" for number in range(16))},  -- Calls, by latency.
    PRIMARY KEY (step, time, agent)
) WITHOUT ROWID;
CREATE TABLE recent_calls (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    request_id TEXT NOT NULL,
    agent TEXT NOT NULL,
    export TEXT NOT NULL,
    route TEXT NOT NULL,
    caller TEXT,  -- The agent that made it.
    principal TEXT,
    status INTEGER NOT NULL,
    error TEXT,
    started REAL NOT NULL,
    seconds REAL NOT NULL,
    run TEXT,  -- If set, the row says only that the request started this run.
    pool INTEGER NOT NULL  -- The highest among its request's calls. Each pool is trimmed by itself.
);
CREATE INDEX recent_calls_by_request ON recent_calls (request_id);
CREATE INDEX recent_calls_by_agent ON recent_calls (agent, pool);
CREATE INDEX model_calls_by_request ON model_calls (request_id) WHERE request_id IS NOT NULL
"""

_SESSIONS_AND_FAILURES = """
CREATE TABLE sessions (
    hash BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    good_until REAL NOT NULL,  -- Earlier than `expires`, for a link.
    session TEXT NOT NULL,
    principal TEXT NOT NULL,
    expires REAL NOT NULL,
    agent TEXT NOT NULL
);
CREATE TABLE failures (agent TEXT NOT NULL, time REAL NOT NULL, message TEXT NOT NULL);
CREATE INDEX failures_by_agent ON failures (agent)
"""

_APPLIED_BY = "ALTER TABLE agents ADD COLUMN applied_by TEXT"

_ROLLOUTS = """
CREATE TABLE rollouts (
    agent TEXT PRIMARY KEY,
    started REAL,  -- NULL if only the verdict on an earlier one is left.
    digest TEXT REFERENCES packages,  -- A canary's. NULL for a guarded upgrade.
    percent INTEGER,
    overrides TEXT,
    baseline TEXT,
    counts TEXT,
    verdict TEXT
);
DROP TRIGGER run_let_go;
CREATE TRIGGER run_let_go AFTER UPDATE OF digest ON runs
WHEN old.digest IS NOT NULL AND new.digest IS NULL BEGIN
    DELETE FROM packages WHERE digest = old.digest
        AND NOT EXISTS (SELECT 1 FROM runs WHERE digest = old.digest)
        AND NOT EXISTS (SELECT 1 FROM rollouts WHERE digest = old.digest)
        AND NOT EXISTS (
            SELECT 1 FROM agents WHERE name = old.agent AND old.digest IN (digest, previous_digest)
        );
END
"""

MIGRATIONS = [
    _AGENTS + ledger_tables.STEPS[0],
    _RUNS,
    _RUN_SIZES,
    _STAMP,
    _SECRETS_KEY,
    _STEPS,
    ledger_tables.STEPS[1] + _MODEL_CALLS,
    _CALLBACKS,
    _AUDIT,
    _HISTORY,
    _SESSIONS_AND_FAILURES,
    _APPLIED_BY,
    _ROLLOUTS,
]
