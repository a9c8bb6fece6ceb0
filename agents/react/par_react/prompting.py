"""The prompt templates and the personas that fill them, shipped or from the workspace."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import jinja2
import yaml
from pydantic import BaseModel, Field, ValidationError

from par_react.config import Settings, Strict
from par_worker import AgentError
from par_worker.settings import list_problems

SHIPPED_PROMPTS = Path(__file__).parent / "prompts"
VARIABLE = re.compile(r"\$\{(\w+)(?::([^}]*))?\}")

Section = TypeVar("Section", bound=BaseModel)


class ModelSettings(Strict):
    temperature: float = Field(ge=0)
    max_tokens: int = Field(ge=1)
    context_window: int = Field(ge=2000)
    native_tools: bool
    stop: list[str]


class Persona(Strict):
    name: str
    role: str
    constraints: list[str] = Field(default_factory=list)
    can_write: bool
    model: ModelSettings


class PersonaFile(Strict):
    format: Literal[1]
    defaults: dict[str, Any] = Field(default_factory=dict)
    personas: dict[str, dict[str, Any]] = Field(default_factory=dict)


class Prompts:
    """Files in the workspace's `prompts` folder take the place of the shipped ones.

    `sources` are templates as they were read earlier, and come before both.
    """

    def __init__(self, workspace: Path, sources: Mapping[str, str] = {}) -> None:
        self._folders = [workspace / "prompts", SHIPPED_PROMPTS]
        loaders = [jinja2.DictLoader(sources), jinja2.FileSystemLoader(self._folders)]
        self._templates = jinja2.Environment(
            loader=jinja2.ChoiceLoader(loaders),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )

    def sources(self) -> dict[str, str]:
        """The templates as they are now. One that can't be read fails only when it is used."""
        paths = {path.name: path for folder in self._folders[::-1] for path in folder.glob("*.j2")}
        sources = {}
        for name, path in paths.items():
            with suppress(OSError, UnicodeError):
                sources[name] = path.read_text(encoding="utf-8")
        return sources

    def render(self, template: str, **values: object) -> str:
        try:
            return self._templates.get_template(f"{template}.j2").render(values).strip()
        except jinja2.TemplateError as error:
            raise _misconfigured(f"prompts/{template}.j2", str(error)) from error

    def persona(self, name: str, settings: Settings) -> Persona:
        defaults: dict[str, Any] = {}
        personas: dict[str, Any] = {}
        for folder in reversed(self._folders):
            if (path := folder / "personas.yaml").is_file():
                file = _read_personas(path)
                defaults = _merge(defaults, file.defaults)
                personas = _merge(personas, file.personas)
        personas = _merge(personas, settings.personas)
        if name not in personas:
            message = f"There is no persona {name[:100]!r}. Choose from: {', '.join(personas)}."
            raise AgentError("invalid_input", message, status=422)
        values = _fill(_merge(defaults, personas[name]), os.environ)
        return _validated(Persona, values, f"The persona {name}")


def _validated(section: type[Section], values: object, where: str) -> Section:
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise _misconfigured(where, "; ".join(list_problems(error)[:5])) from None


def _read_personas(path: Path) -> PersonaFile:
    try:
        return _validated(PersonaFile, yaml.safe_load(path.read_bytes()), "prompts/personas.yaml")
    except yaml.YAMLError as error:
        raise _misconfigured("prompts/personas.yaml", str(error)) from None


def _merge(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overlay.items():
        nested = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if nested else value
    return merged


def _fill(value: Any, environment: Mapping[str, str]) -> Any:
    """Expands ${NAME:default} in already parsed YAML, so a variable can't inject structure."""

    def lookup(found: re.Match[str]) -> str:
        text = environment.get(found[1]) or found[2]
        if text is None:
            raise _misconfigured("A persona", f"{found[1]} is not set and has no default")
        return text

    if isinstance(value, dict):
        return {key: _fill(each, environment) for key, each in value.items()}
    if isinstance(value, list):
        return [_fill(each, environment) for each in value]
    return VARIABLE.sub(lookup, value) if isinstance(value, str) else value


def _misconfigured(where: str, problem: str) -> AgentError:
    message = f"{where} can't be used: {problem}. Correct it; docs/agents/react.md lists the keys."
    return AgentError("misconfigured", message, status=500)
