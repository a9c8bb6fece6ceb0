"""The manifest's model. Each key of agent.yaml is declared here, once, as a field.

A field's `Key` says how its text is read and how the JSON Schema describes it. A field with no
`Key` is derived from other keys. Sizes are in bytes, and times in seconds.
Every worker imports this module, so what it imports must load no large library but pydantic.
"""

import re
from dataclasses import replace
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from apkg_tools.manifest.network import NETWORK
from apkg_tools.parsing import scalars
from apkg_tools.parsing.commands import CommandLine
from apkg_tools.parsing.model_values import MODEL_ACCESS, MONEY
from apkg_tools.parsing.python_versions import PYTHON
from apkg_tools.parsing.requirements import DEPENDENCIES
from apkg_tools.parsing.scalars import ALL_AGENTS as ALL_AGENTS
from apkg_tools.parsing.scalars import BOOLEAN, DURATION, EXPORT_NAME, REFERENCE, TEXT, count
from apkg_tools.parsing.scalars import NAME_PATTERN as NAME_PATTERN
from apkg_tools.parsing.shapes import FreeForm, Key, ListOf, MapOf, Record, Scalar

_CHOICE = scalars.choice()  # `record_of` takes the options from the field's Literal type
_split_words = re.compile(r"[^,\s]+").findall


def record_of(model: type[BaseModel]) -> Record:
    """The shape that reads a model's keys. Each description gains the field's default."""
    keys = {}
    for name, field in model.model_fields.items():
        for key in (item for item in field.metadata if isinstance(item, Key)):
            shape, description = key.shape, key.description
            if shape is _CHOICE:
                shape = scalars.choice(*get_args(field.annotation))
            has_default = not field.is_required()
            if has_default and isinstance(shape, Scalar) and (text := shape.format(field.default)):
                description += f" Default {text}."
            keys[name] = replace(key, shape=shape, description=description)
    return Record(keys)


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


_HANDLER = "module:function; or http or grpc, if the command or entrypoint serves it."


class Export(_Frozen):
    """One thing callers can call: a function, a workflow, or a self-serving agent's route."""

    name: Annotated[str, Key(EXPORT_NAME, "What callers call.", required="count")]
    kind: Literal["function", "workflow", "http", "grpc"] = "function"
    handler: Annotated[str | None, Key(scalars.HANDLER, _HANDLER)] = None
    internal: Annotated[
        bool, Key(BOOLEAN, "Whether only other agents may call it.", restricts=True)
    ] = False
    description: Annotated[str, Key(TEXT, "What it does.")] = ""
    whole_body: bool = False  # the handler takes the whole input as one argument
    path: Annotated[
        str | None, Key(scalars.URL_PATH, "The command's route, to which the input is posted.")
    ] = None
    input_schema: Annotated[
        Any, Key(FreeForm(), "With `command`, a JSON Schema that the input must fit.")
    ] = None
    service: Annotated[
        str | None, Key(scalars.SERVICE, "With `handler: grpc`, the entrypoint's service.")
    ] = None
    durable: Annotated[
        bool | Literal["runs"],
        Key(
            scalars.boolean_or("runs"),
            "Store its steps, so that it outlives crashes. With runs, direct calls stay plain.",
        ),
    ] = False

    @property
    def has_steps(self) -> bool:
        return bool(self.durable) or self.kind == "workflow"


class Resources(_Frozen):
    """Limits on a worker's whole process tree. Sizes are bytes; threads count as processes."""

    cpu: Annotated[float, Key(scalars.CPU, "Cores, like 0.25 or 250m.")] = 1.0
    memory: Annotated[int, Key(scalars.size(2**20), "Resident memory.")] = 512 * 2**20
    processes: Annotated[int, Key(count(1, 2**22), "Processes and threads.")] = 256
    open_files: Annotated[int, Key(count(1, 2**30), "Open files for each process.")] = 4096
    file_size: Annotated[
        int | None, Key(scalars.or_no_limit(scalars.size(1)), "The largest file it may write.")
    ] = None


_TOKENS = scalars.or_no_limit(count(1, 10**15))


class Budget(_Frozen):
    tokens_per_run: Annotated[int | None, Key(_TOKENS, "Tokens for one call or run.")] = None
    tokens_per_day: Annotated[int | None, Key(_TOKENS, "Tokens for one day.")] = None
    cost_per_run: Annotated[float | None, Key(MONEY, "Money for one call or run.")] = None
    cost_per_day: Annotated[float | None, Key(MONEY, "Money for one day.")] = None
    include_callees: Annotated[
        bool, Key(BOOLEAN, "Whether a run's limits also cover the agents that it calls.")
    ] = False

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set, by name."""
        return {name: limit for name, limit in self if "_per_" in name and limit is not None}


class Schedule(_Frozen):
    cron: Annotated[str, Key(scalars.CRON, "When to call.", required='"0 * * * *"')]
    timezone: Annotated[str, Key(scalars.TIMEZONE, "The zone `cron` is read in.")] = "UTC"
    export: Annotated[str, Key(EXPORT_NAME, "The export to call.", required="count")]
    input: Annotated[Any, Key(FreeForm(), "The call's input.")] = {}
    overlap: Annotated[
        Literal["skip", "allow"], Key(_CHOICE, "A firing while the last is unfinished.")
    ] = "skip"
    missed: Annotated[
        Literal["once", "skip"], Key(_CHOICE, "Firings missed while it could not run.")
    ] = "once"


class Subscription(_Frozen):
    topic: Annotated[str, Key(scalars.TOPIC, "The topic to follow.", required="documents")]
    export: Annotated[str, Key(EXPORT_NAME, "The export that gets each message.", required="count")]


_EXPORTS = ListOf(record_of(Export), "[{name: count, handler: main:count}]")
_REST = Record(
    {"entry": Key(scalars.REFERENCE_OR_FUNCTION, "module:function.", required="main:mount")},
    shorthand="entry",
)
_UI = Record({"path": Key(scalars.INNER_PATH, "A folder.", required="ui")}, shorthand="path")
_VARIABLES = MapOf(TEXT, "{LEVEL: info}", scalars.VARIABLE_NAME)
_SECRETS = ListOf(scalars.VARIABLE_NAME, "[API_KEY]", _split_words)
_SETTINGS = MapOf(FreeForm(), "{style: brief}")
_MODES = Record(
    {
        "par": Key(_SETTINGS, "Settings under a supervisor."),
        "standalone": Key(_SETTINGS, "Settings under `par-worker serve`."),
    }
)
_BUDGET = record_of(Budget)
_SCHEDULES = ListOf(record_of(Schedule), '[{cron: "0 * * * *", export: count}]')
_SUBSCRIPTIONS = ListOf(record_of(Subscription), "[{topic: documents, export: count}]")


class Manifest(_Frozen):
    name: Annotated[
        str, Key(scalars.AGENT_NAME, "The agent's name, a DNS label.", required="my-agent")
    ] = Field(pattern=NAME_PATTERN)
    version: Annotated[str, Key(scalars.VERSION, "The package's version, like 1.0.0.")]
    description: Annotated[str, Key(TEXT, "What the agent does.")] = ""

    exports: Annotated[list[Export], Key(_EXPORTS, "What callers can call.")] = []
    chat: Annotated[
        str | None, Key(EXPORT_NAME, "The export that OpenAI clients and the dashboard chat with.")
    ] = None
    main: str | None = None  # `entrypoint`, if the agent runs its own server
    command: Annotated[
        list[str], Key(CommandLine(), "A program that serves HTTP on $PORT, and its arguments.")
    ] = []
    port: Annotated[
        int | None, Key(count(1, 65535), "The command's port, if it ignores $PORT.")
    ] = None
    health: Annotated[
        str | None, Key(scalars.URL_PATH, "The command's route that answers 2xx once it is ready.")
    ] = None
    mcp_server: Annotated[
        list[str],
        Key(CommandLine(), "A stdio MCP server and its arguments. Each tool is an export."),
    ] = []
    workdir: Annotated[
        Literal["package", "workspace"],
        Key(_CHOICE, "The current folder. A program's is the package, unless this is set."),
    ] = "workspace"
    app: Annotated[
        str | None, Key(REFERENCE, "The agent's own ASGI app, or a factory for one.")
    ] = None
    grpc: Annotated[
        str | None, Key(REFERENCE, "A function that adds services to the worker's grpc.aio server.")
    ] = None
    rest: Annotated[str | None, Key(_REST, "A function that adds routes to a FastAPI app.")] = None
    ui: Annotated[str | None, Key(_UI, "Static files, served at /ui/.")] = None
    workflow: Annotated[
        str | None, Key(scalars.INNER_PATH, "A workflow file, which adds the export `run`.")
    ] = None

    python: Annotated[
        str | None, Key(PYTHON, 'The Python that runs it, like "3.13". Ahead of .python-version.')
    ] = None
    project: bool = False  # its own files, such as pyproject.toml or a lock, say what to install
    project_optional: bool = False  # it can run without them, if they can't be used
    dependencies: Annotated[
        list[str], Key(DEPENDENCIES, "PEP 508 requirements, added to the project's own.")
    ] = []
    setup: Annotated[
        str | None, Key(TEXT, "A shell script that runs once for each version, like `npm ci`.")
    ] = None
    environment: Annotated[
        dict[str, str],  # with its placeholders not yet filled
        Key(
            _VARIABLES,
            "Variables. ${NAME} and ${NAME:-default} are filled from secrets and --pass-env.",
        ),
    ] = {}
    secrets: Annotated[list[str], Key(_SECRETS, "Secrets it needs.")] = []
    settings: Annotated[
        dict[str, Any], Key(_SETTINGS, "The agent's own options, as ctx.settings.")
    ] = {}
    modes: Annotated[
        dict[str, dict[str, Any]], Key(_MODES, "Settings that depend on how the agent is run.")
    ] = {}

    resources: Annotated[
        Resources,
        Key(record_of(Resources), "Limits on each worker's process tree.", restricts=True),
    ] = Resources()
    replicas: Annotated[int, Key(count(1, 1000), "How many workers to run.")] = 1
    affinity: Annotated[
        str | None, Key(TEXT, "Calls with the same value of this field reach the same worker.")
    ] = None
    idle_timeout: Annotated[
        float | None,
        Key(scalars.or_no_limit(DURATION, "never"), "Stop after this long idle.", restricts=True),
    ] = None
    timeout: Annotated[
        float, Key(DURATION, "For one call; for a stream, the longest silence.", restricts=True)
    ] = 300.0

    network: Annotated[
        bool | list[str],
        Key(NETWORK, "true, false, or the only hosts it may reach. Default true.", restricts=True),
    ] = True
    calls: Annotated[
        list[str],
        Key(
            ListOf(scalars.CALLEE, "[python-exec]", _split_words),
            'Agents it may call; "*" for all local ones; URLs of remote A2A agents.',
            restricts=True,
        ),
    ] = []
    installs: Annotated[
        bool, Key(BOOLEAN, "Whether it may install packages while it runs, with ctx.install.")
    ] = False
    model: Annotated[
        bool | Literal["gateway"],
        Key(MODEL_ACCESS, "gateway: models through PAR. true: the real settings and keys."),
    ] = False
    budget: Annotated[
        Budget, Key(_BUDGET, "Limits on what it spends on models.", restricts=True)
    ] = Budget()

    mode: Annotated[
        Literal["service", "scheduled", "autonomous"], Key(_CHOICE, "What drives it.")
    ] = "service"
    cycle_pause: Annotated[
        float, Key(DURATION, "The pause between an autonomous agent's cycles.", restricts=True)
    ] = 5.0
    resume: Annotated[Literal["manual", "auto"], Key(_CHOICE, "How interrupted runs resume.")] = (
        "manual"
    )
    schedules: Annotated[list[Schedule], Key(_SCHEDULES, "Calls made on a schedule.")] = []
    subscriptions: Annotated[list[Subscription], Key(_SUBSCRIPTIONS, "Topics it follows.")] = []

    @property
    def serves_itself(self) -> bool:
        """Whether it runs an HTTP server of its own, to which its worker passes calls."""
        return bool(self.command or self.main)

    @property
    def runs_program(self) -> bool:
        """Whether the worker only stands beside a program, and loads none of the agent's code."""
        return bool(self.command or self.mcp_server)
