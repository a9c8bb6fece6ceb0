"""Every key of agent.yaml. The reader, overrides and the JSON Schema all follow this table."""

import re

from apkg_tools import scalars
from apkg_tools.pixell import PIXELL_KEYS
from apkg_tools.requirements import DEPENDENCIES
from apkg_tools.scalars import BOOLEAN, DURATION, EXPORT_NAME, REFERENCE, TEXT, count, or_no_limit
from apkg_tools.shapes import FreeForm, Key, ListOf, MapOf, Record


def _words(text: str) -> list[str]:
    return re.findall(r"[^,\s]+", text)


_SETTINGS = MapOf(FreeForm(), "{style: brief}")
_TOKENS = or_no_limit(count(1, 10**15))

_EXPORT = Record(
    {
        "name": Key(EXPORT_NAME, "What callers call.", required="count"),
        "handler": Key(
            scalars.HANDLER,
            "module:function; or http or grpc, if the entrypoint serves it.",
            required="main:count",
        ),
        "internal": Key(BOOLEAN, "Whether only other agents may call it."),
        "description": Key(TEXT, "What it does."),
        "path": Key(scalars.URL_PATH, "With `handler: http`, the entrypoint's route."),
        "service": Key(scalars.SERVICE, "With `handler: grpc`, the entrypoint's service."),
    }
)
_RESOURCES = Record(
    {
        "cpu": Key(scalars.CPU, "Cores, like 0.25 or 250m. Default 1."),
        "memory": Key(scalars.size(2**20), "Resident memory, like 512MB, the default."),
        "processes": Key(count(1, 2**22), "Processes and threads. Default 256."),
        "open_files": Key(count(1, 2**30), "Open files for each process. Default 4096."),
        "file_size": Key(or_no_limit(scalars.size(1)), "The largest file it may write."),
    }
)
_BUDGET = Record(
    {
        "tokens_per_run": Key(_TOKENS, "Tokens for one call or run."),
        "tokens_per_day": Key(_TOKENS, "Tokens for one day."),
    }
)
_SCHEDULE = Record(
    {
        "cron": Key(scalars.CRON, "When to call.", required='"0 * * * *"'),
        "timezone": Key(scalars.TIMEZONE, "The zone `cron` is read in. Default UTC."),
        "export": Key(EXPORT_NAME, "The export to call.", required="count"),
        "input": Key(FreeForm(), "The call's input."),
        "overlap": Key(scalars.choice("skip", "allow"), "A firing while the last is unfinished."),
        "missed": Key(scalars.choice("once", "skip"), "Firings missed while it could not run."),
    }
)
_SUBSCRIPTION = Record(
    {
        "topic": Key(scalars.TOPIC, "The topic to follow.", required="documents"),
        "export": Key(EXPORT_NAME, "The export that gets each message.", required="count"),
    }
)
_METADATA = Record({"version": Key(scalars.VERSION, "Used ahead of `version`.")}, open=True)
_REST = Record(
    {"entry": Key(scalars.REFERENCE_OR_FUNCTION, "module:function.", required="main:mount")},
    shorthand="entry",
)
_UI = Record({"path": Key(scalars.INNER_PATH, "A folder.", required="ui")}, shorthand="path")

MANIFEST = Record(
    {
        "name": Key(scalars.AGENT_NAME, "The agent's name, a DNS label.", required="my-agent"),
        "version": Key(scalars.VERSION, "The package's version, like 1.0.0."),
        "description": Key(TEXT, "What the agent does."),
        "exports": Key(
            ListOf(_EXPORT, "[{name: count, handler: main:count}]"), "What callers can call."
        ),
        "app": Key(REFERENCE, "The agent's own ASGI app, or a factory for one."),
        "grpc": Key(REFERENCE, "A function that adds services to the worker's grpc.aio server."),
        "workflow": Key(scalars.INNER_PATH, "A workflow file, which adds the export `run`."),
        "dependencies": Key(DEPENDENCIES, "PEP 508 requirements, added to requirements.txt."),
        "environment": Key(
            MapOf(TEXT, "{LEVEL: info}", scalars.VARIABLE_NAME),
            "Variables. ${NAME} and ${NAME:-default} are filled from secrets and --pass-env.",
        ),
        "secrets": Key(ListOf(scalars.VARIABLE_NAME, "[API_KEY]", _words), "Secrets it needs."),
        "settings": Key(_SETTINGS, "The agent's own options, as ctx.settings."),
        "modes": Key(
            Record(
                {
                    "par": Key(_SETTINGS, "Settings under a supervisor."),
                    "standalone": Key(_SETTINGS, "Settings under `par-worker serve`."),
                }
            ),
            "Settings that depend on how the agent is run.",
        ),
        "resources": Key(_RESOURCES, "Limits on each worker's process tree."),
        "replicas": Key(count(1, 1000), "How many workers to run. Default 1."),
        "affinity": Key(TEXT, "Calls with the same value of this field reach the same worker."),
        "idle_timeout": Key(or_no_limit(DURATION), "Stop after this long idle. Default never."),
        "timeout": Key(DURATION, "For one call; for a stream, the longest silence. Default 5m."),
        "network": Key(BOOLEAN, "Whether it may open IP sockets. Default true."),
        "calls": Key(
            ListOf(scalars.CALLEE, "[python-exec]", _words),
            'Agents it may call; "*" for all local ones; URLs of remote A2A agents.',
        ),
        "model": Key(BOOLEAN, "Whether it receives the model settings and keys."),
        "budget": Key(_BUDGET, "Limits on ctx.model."),
        "mode": Key(scalars.choice("service", "scheduled", "autonomous"), "What drives it."),
        "cycle_pause": Key(DURATION, "The pause between an autonomous agent's cycles. Default 5s."),
        "resume": Key(scalars.choice("manual", "auto"), "How interrupted runs resume."),
        "schedules": Key(
            ListOf(_SCHEDULE, '[{cron: "0 * * * *", export: count}]'), "Calls made on a schedule."
        ),
        "subscriptions": Key(
            ListOf(_SUBSCRIPTION, "[{topic: documents, export: count}]"), "Topics it follows."
        ),
        "entrypoint": Key(
            REFERENCE, "The export `invoke`; or, with http or grpc exports, the main function."
        ),
        "http_server": Key(REFERENCE, "Another name for `app`."),
        "rest": Key(_REST, "A function given a FastAPI app to add routes to."),
        "ui": Key(_UI, "Static files, served at /ui/."),
        "metadata": Key(_METADATA, "Descriptive, apart from its `version`."),
        **PIXELL_KEYS,
    },
    hints={
        "env": "Did you mean `environment`?",
        "requirements": "Did you mean `dependencies`?",
        "config": "Did you mean `settings`?",
        "handler": "It belongs to an item of `exports`.",
        **dict.fromkeys(_RESOURCES.keys, "It belongs under `resources`."),
        **dict.fromkeys(_BUDGET.keys, "It belongs under `budget`."),
    },
)

# The keys that hold an agent back, and where each belongs. See near_misses.py.
RESTRICTING_KEYS = {
    **dict.fromkeys(
        ("network", "calls", "resources", "budget", "timeout", "idle_timeout", "cycle_pause"),
        "at the top level",
    ),
    **dict.fromkeys(_RESOURCES.keys, "under `resources`"),
    **dict.fromkeys(_BUDGET.keys, "under `budget`"),
    "internal": "under `exports`",
}
