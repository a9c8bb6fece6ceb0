"""The public surface of the PAR that is imported, as one fact a line.

A release keeps its lines, so a later PAR may only add to them. The exception is a line with
`requires:`, whose list may only get shorter.
"""

import dataclasses
import inspect
import json
import re
from importlib import import_module

import click
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from pydantic import BaseModel

from apkg_tools.manifest.schema import manifest_schema
from apkg_tools.workflow_format.keys import WORKFLOW
from tests.support.supervisor import REPO

REQUIRES = " requires:"
# A module alone stands for its `__all__`. The others are what a Context hands out, and helpers.
PYTHON = [
    *("par_worker", "par_worker.model", "par_worker.tools", "par_worker.testing"),
    *("par_worker.run:Run", "par_worker.state:State", "par_worker.files:*"),
    *("par_worker.model.parsing:*", "par_worker.settings:*", "par_worker.processes:*"),
    *("par_worker.python_exec:*", "par_worker.sandbox.seccomp:*", "par_worker.steps:*"),
]
_OURS = ("par_worker", "par_wire")
_MADE_BY_PAR = ("Context", "Run", "State", "Model", "Tools")
# The manual describes the fields of these without naming them.
_HANDED_OUT = ("AgentInfo", "Caller", "Chunk", "Message", "ToolCall")
PROGRAMS = {"apkg": "apkg_tools", "par-supervisor": "par_supervisor", "par-worker": "par_worker"}
PROTOS = ("agent_pb2", "python_agent_pb2")
# The gateway's routes are not in /openapi.json, so each is asked.
GATEWAY = [
    *("GET /", "GET /docs", "POST /mcp", "POST /agents/{name}/exports/version"),
    *("GET /agents/{name}/health", "GET /agents/{name}/docs", "GET /agents/{name}/openapi.json"),
    *("GET /agents/{name}/.well-known/agent-card.json", "POST /agents/{name}/mcp"),
    *("POST /agents/{name}/a2a", "POST /agents/{name}/a2a/message:send"),
    "POST /agents/{name}/a2a/v1/message:send",
]


def surface(sup, agent):
    """`sup` serves `agent`, which has the export `version`."""
    keys = [
        *_keys("manifest", json.loads(manifest_schema())),
        *_keys("workflow", WORKFLOW.schema()),
    ]
    return sorted({*_python(), *_commands(), *_routes(sup, agent), *keys, *_protos()})


def documented(lines):
    """The lines to record: a Python name is a promise only if the manual has it and its class."""
    words = {w for page in REPO.glob("docs/**/*.md") for w in re.findall(r"\w+", page.read_text())}
    words |= {*_MADE_BY_PAR, *_HANDED_OUT}
    return [
        line
        for line in lines
        if not line.startswith("python ") or words.issuperset(line.split()[1].split("."))
    ]


def broken(released, today):
    """The released lines that no longer hold."""
    required = dict(line.split(REQUIRES) for line in today if REQUIRES in line)
    present = set(today)

    def holds(line):
        subject, marked, names = line.partition(REQUIRES)
        if marked and subject in required:
            return set(required[subject].split()) <= set(names.split())
        return line in present

    return [line for line in released if not holds(line)]


def _requires(subject, names):
    return " ".join([subject + REQUIRES, *names])


def _python():
    for entry in PYTHON:
        path, _, wanted = entry.partition(":")
        module = import_module(path)
        if wanted == "*":
            own = (n for n, v in vars(module).items() if getattr(v, "__module__", None) == path)
            names = [name for name in own if not name.startswith("_")]
        else:
            names = [wanted] if wanted else module.__all__
        for name in names:
            yield from _member(f"python {path}.{name}", getattr(module, name))


def _member(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _signature(name, value)
    elif inspect.isclass(value) and value.__module__.startswith(_OURS):
        if name.rpartition(".")[2] not in _MADE_BY_PAR:
            yield from _signature(name, value)
        ours = [base for base in value.__mro__ if base.__module__.startswith(_OURS)]
        members = {key: member for base in ours[::-1] for key, member in vars(base).items()}
        source = "".join(map(inspect.getsource, ours))
        members |= dict.fromkeys(re.findall(r"self\.(\w+)(?:: [^=\n]+)? = ", source))
        if dataclasses.is_dataclass(value):
            members |= {field.name: None for field in dataclasses.fields(value)}
        if issubclass(value, BaseModel):
            members = {k: v for k, v in members.items() if not k.startswith("model_")}
            members |= dict.fromkeys(value.model_fields)
        for key, member in members.items():
            if not key.startswith("_"):
                yield from _member(f"{name}.{key}", getattr(member, "__func__", member))


def _signature(name, function):
    if inspect.iscoroutinefunction(function):
        yield f"{name} is awaited"
    if inspect.isasyncgenfunction(function):
        yield f"{name} is iterated with async for"
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.name not in ("self", "cls") and "VAR" not in p.kind.name]
    for position, parameter in enumerate(named, 1):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f" in place {position}"
        yield f"{name} takes {parameter.name}"
        yield f"{name} takes {parameter.name}{place}"
    yield _requires(name, [p.name for p in named if p.default is p.empty])


def _commands():
    for program, package in PROGRAMS.items():
        yield from _command(f"command {program}", import_module(f"{package}.cli").main)


def _command(name, command):
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    options = [p for p in command.params if isinstance(p, click.Option)]
    for position, argument in enumerate(arguments, 1):
        yield f"{name} argument {position}{' and more' if argument.nargs < 0 else ''}"
    for option in options:
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{name} {flag}{'' if option.is_flag else ' VALUE'}"
        if isinstance(option.envvar, str):
            yield f"{name} reads {option.envvar}"
    needed = [str(place) for place, argument in enumerate(arguments, 1) if argument.required]
    yield _requires(name, needed + [option.opts[0] for option in options if option.required])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from _command(f"{name} {inner}", command.get_command(context, inner))


def _routes(sup, agent):
    api = sup.http.get("/openapi.json").raise_for_status().json()
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            name = f"route {method.upper()} {path}"
            given = [p for p in operation.get("parameters", []) if p["in"] != "path"]
            yield from (f"{name} {p['in']} {p['name']}" for p in given)
            yield _requires(name, [p["name"] for p in given if p.get("required")])
            if schema := _json_schema(operation.get("requestBody", {})):
                yield from _keys(f"{name} body", schema, api)
            for status, reply in operation["responses"].items():
                if status.startswith("2"):
                    fields = _keys(f"{name} reply", _json_schema(reply), api)
                    yield from (line for line in fields if REQUIRES not in line)
    for route in GATEWAY:
        method, path = route.split()
        body = b"{}" if method == "POST" else None
        if sup.http.request(method, path.format(name=agent), content=body).status_code < 404:
            yield f"route {route}"


def _json_schema(body):
    return body.get("content", {}).get("application/json", {}).get("schema", {})


def _keys(name, schema, api=None, path=""):
    """The keys of a JSON Schema, dotted, and the words that each may be."""
    if not isinstance(schema, dict):
        return
    if "$ref" in schema:
        schema = api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    subject = f"{name} {path}".rstrip()
    yield from (f"{subject} may be {word}" for word in schema.get("enum", []) if word is not None)
    if "properties" in schema:
        yield _requires(subject, schema.get("required", []))
    for key, inner in schema.get("properties", {}).items():
        dotted = f"{path}.{key}".lstrip(".")
        yield f"{name} {dotted}"
        yield from _keys(name, inner, api, dotted)
    alternatives = [each for each in schema.get("anyOf", []) if path or "required" not in each]
    for inner in (schema.get("items"), schema.get("additionalProperties"), *alternatives):
        yield from _keys(name, inner, api, path)


def _protos():
    for module in PROTOS:
        descriptor = import_module(f"par_worker.protos.{module}").DESCRIPTOR
        file = FileDescriptorProto.FromString(descriptor.serialized_pb)
        for message in file.message_type:
            yield from _fields(f"proto {file.package}", message)
        for service in file.service:
            for method in service.method:
                stream = "stream " * method.server_streaming
                shape = f"({method.input_type[1:]}) returns ({stream}{method.output_type[1:]})"
                yield f"proto {file.package}.{service.name}.{method.name}{shape}"


def _fields(scope, message):
    name = f"{scope}.{message.name}"
    for field in message.field:
        kind = field.type_name[1:] or FieldDescriptorProto.Type.Name(field.type)[5:].lower()
        repeated = "repeated " * (field.label == field.LABEL_REPEATED)
        yield f"{name}: {repeated}{kind} {field.name} = {field.number}"
    for inner in message.nested_type:
        yield from _fields(name, inner)
