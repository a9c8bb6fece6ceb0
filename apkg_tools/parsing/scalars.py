"""The kinds of single value in a manifest, each converted from the text as typed."""

import json
import posixpath
import re
import zoneinfo
from collections.abc import Callable
from datetime import datetime

from apkg_tools.parsing import units
from apkg_tools.parsing.findings import suggest
from apkg_tools.parsing.shapes import Scalar

NAME_PATTERN = r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"
VARIABLE_PATTERN = r"[A-Za-z_][A-Za-z0-9_]*"
ALL_AGENTS = "*"
# No agent may have these names, because options accept them in place of a list of agents.
RESERVED_AGENT_NAMES = ("all", "none")

_ANY_SCALAR = ["string", "number", "boolean"]  # what an editor's YAML parser makes of plain text
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")
_NO_LIMIT = ("never", "none", "unlimited", "off")
_DOTTED = r"[\w-]+(\.[\w-]+)*"
_REMOTE_PATTERN = r"^https?://[A-Za-z0-9.:\[\]_-]+(/[A-Za-z0-9._~%/:+-]*)?$"
_LONGEST_REFERENCE = 200
_LARGEST_SIZE = 2**50
_LONGEST_SECONDS = 3650 * 86400


def matching(pattern: str, what: str, fix: str) -> Scalar:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text.strip()):
            raise ValueError(f"{text!r} is not {what}. {fix}")
        return text.strip()

    return Scalar(parse, {"type": _ANY_SCALAR, "pattern": f"^{pattern}$"})


def choice(*options: str) -> Scalar:
    def parse(text: str) -> str:
        if text.strip().lower() not in options:
            fix = suggest(text, options, f"Write one of: {', '.join(options)}.")
            raise ValueError(f"{text!r} is not a choice here. {fix}")
        return text.strip().lower()

    return Scalar(parse, {"enum": list(options)})


def count(least: int, most: int) -> Scalar:
    def parse(text: str) -> int:
        digits = re.fullmatch(r"[0-9]{1,20}(_[0-9]{3}){0,6}", text.strip())
        if not digits or not least <= int(text) <= most:
            raise ValueError(f"found {text!r}. Write a whole number from {least} to {most}.")
        return int(text)

    schema = {"type": ["integer", "string"], "minimum": least, "maximum": most}
    return Scalar(parse, {**schema, "pattern": "^[0-9_]+$"})


def size(least: int) -> Scalar:
    def parse(text: str) -> int:
        if not least <= (value := units.parse_size(text)) <= _LARGEST_SIZE:
            limits = f"{units.format_size(least)} to {units.format_size(_LARGEST_SIZE)}"
            raise ValueError(f"{text} is out of range. Give a size from {limits}.")
        return value

    unit = "([kKmMgGtT][iI]?[bB]?|[bB]|bytes?)"
    return Scalar(parse, {"type": "string", "pattern": f"^[0-9.]+ *{unit}$"}, units.format_size)


def or_no_limit(scalar: Scalar, word: str = "unlimited") -> Scalar:
    def parse(text: str) -> object:
        return None if text.strip().lower() in _NO_LIMIT else scalar.parse(text)

    pattern = f"{scalar.json_schema['pattern']}|^({'|'.join(_NO_LIMIT)})$"
    schema = {**scalar.json_schema, "pattern": pattern}
    return Scalar(parse, schema, lambda value: word if value is None else scalar.format(value))


def as_dns_label(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:63].rstrip("-")


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("holds a NUL character. Remove it.")
    return text


def _boolean(text: str) -> bool:
    if text.strip().lower() not in _TRUE + _FALSE:
        raise ValueError(f"found {text!r}. Write true or false.")
    return text.strip().lower() in _TRUE


def boolean_or(word: str) -> Scalar:
    def parse(text: str) -> bool | str:
        if text.strip().lower() not in (*_TRUE, *_FALSE, word):
            raise ValueError(f"found {text!r}. Write true, false or {word}.")
        return word if text.strip().lower() == word else _boolean(text)

    schema = {"enum": [*BOOLEAN.json_schema["enum"], word]}
    return Scalar(parse, schema, lambda value: str(value).lower())


def _agent_name(text: str) -> str:
    name = text.strip()
    if name in RESERVED_AGENT_NAMES:
        raise ValueError(f"{name!r} is reserved. Choose another name.")
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError(
            f"{text!r} is not an agent name. Use up to 63 lower-case letters, digits and inner "
            f"hyphens, like {as_dns_label(text) or 'my-agent'}."
        )
    return name


def _callee(text: str) -> str:
    if "://" in text:
        if not re.fullmatch(_REMOTE_PATTERN, text.strip()):
            raise ValueError(
                "a remote agent is an http(s) URL with no password, query or fragment, "
                "like https://example.com/agents/x."
            )
        return text.strip()
    if text.strip() in RESERVED_AGENT_NAMES:
        raise ValueError(f'{text!r} is not an agent. Write "*" for all agents, or [] for none.')
    return ALL_AGENTS if text.strip() == ALL_AGENTS else _agent_name(text)


def _reference(text: str) -> str:
    module, colon, name = text.strip().partition(":")
    if not colon:
        module, _, name = module.rpartition(".")
    meant = re.sub(r"[/\\]", ".", module.removeprefix("./").removesuffix(".py"))
    well_formed = re.fullmatch(_DOTTED, meant) and all(map(str.isidentifier, name.split(".")))
    if not well_formed or len(text) > _LONGEST_REFERENCE or (name == "py" and not colon):
        raise ValueError(f"{text!r} names no function. Write module:function, like main:count.")
    if meant != module:
        raise ValueError(f"{text!r} names a file, not a module. Write {meant}:{name}.")
    return f"{module}:{name}"


def _reference_or(accept: Callable[[str], bool]) -> Scalar:
    return Scalar(lambda text: text if accept(text) else _reference(text), {"type": "string"})


def _inner_path(text: str) -> str:
    path = posixpath.normpath(_text(text).strip().replace("\\", "/"))
    if path.split("/")[0] in ("", ".", "..") or len(path) > 1024:
        raise ValueError(f"{text!r} is not inside the package. Give a path below agent.yaml's.")
    return path


def _cpu(text: str) -> float:
    if not 0.001 <= (cores := units.parse_cpu(text)) <= 4096:
        raise ValueError(f"{text} is out of range. Give 0.001 to 4096 cores, like 0.25 or 250m.")
    return cores


def _duration(text: str) -> float:
    if not 0 < (seconds := units.parse_duration(text)) <= _LONGEST_SECONDS:
        raise ValueError(f"{text} is out of range. Give a time above 0 and up to 3650d, like 5m.")
    return seconds


def _cron(text: str) -> str:
    from cronsim import CronSim, CronSimError  # not at the top: every worker imports this module

    fix = 'Write minute, hour, day, month and weekday, like "0 * * * *".'
    try:
        CronSim(text, datetime(2000, 1, 1))
    except (CronSimError, ValueError) as error:
        raise ValueError(f"{text!r} is not a cron schedule ({error}). {fix}") from error
    return " ".join(text.split())


def _timezone(text: str) -> str:
    try:
        # UTC must work on a machine with no time zone database.
        return text if text == "UTC" else zoneinfo.ZoneInfo(text).key
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        fix = "Write UTC or a name like Europe/Paris."
        raise ValueError(f"{text!r} is not a time zone. {fix}") from error


TEXT = Scalar(_text, {"type": [*_ANY_SCALAR, "null"]})
BOOLEAN = Scalar(
    _boolean, {"enum": [True, False, "true", "false", "yes", "no", "on", "off"]}, json.dumps
)
AGENT_NAME = Scalar(_agent_name, {"type": _ANY_SCALAR, "pattern": NAME_PATTERN})
CALLEE = Scalar(
    _callee, {"type": _ANY_SCALAR, "pattern": rf"^\*$|{NAME_PATTERN}|{_REMOTE_PATTERN}"}
)
REFERENCE = Scalar(_reference, {"type": "string", "pattern": "^.+[:.].+$"})
HANDLER = _reference_or(lambda text: text in ("http", "grpc"))
REFERENCE_OR_FUNCTION = _reference_or(str.isidentifier)
INNER_PATH = Scalar(_inner_path, {"type": "string"})
CPU = Scalar(
    _cpu,
    {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "^[0-9. ]+m?$"},
    "{:g}".format,
)
DURATION = Scalar(
    _duration,
    {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": "^[0-9.].*$"},
    units.format_duration,
)
CRON = Scalar(_cron, {"type": "string"})
TIMEZONE = Scalar(_timezone, {"type": "string"})
VERSION = matching(
    r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,63}",
    "a version",
    "Use up to 64 letters, digits and . _ + -, like 1.0.0.",
)
EXPORT_NAME = matching(
    r"[A-Za-z][A-Za-z0-9_-]{0,63}",
    "an export name",
    "It goes into URLs: start with a letter, and use up to 64 letters, digits, _ and -.",
)
VARIABLE_NAME = matching(
    VARIABLE_PATTERN, "a variable name", "Use letters, digits and _, like API_KEY."
)
TOPIC = matching(
    r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", "a topic", "Use up to 128 letters, digits and . _ -."
)
URL_PATH = matching(r"/[!-~]*", "a URL path", "Start it with / and use no spaces, like /count.")
SERVICE = matching(r"[A-Za-z_][A-Za-z0-9_./]*", "a gRPC service", "Write it like shop.v1.Orders.")
