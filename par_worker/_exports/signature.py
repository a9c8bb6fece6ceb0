"""Reads a handler's signature: how JSON becomes its arguments, and its result becomes JSON."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.errors import PydanticUserError
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from par_wire.errors import AgentError
from par_wire.validation import describe_problems, field_path
from par_worker._exports.annotations import adapt_typed_dicts, resolved_signature
from par_worker._exports.binary import taking_base64
from par_worker._exports.results import Results
from par_worker.context import Context

_EMPTY = inspect.Parameter.empty
_PROBLEMS_SHOWN = 10


class Signature:
    def __init__(self, function: Callable[..., Any], *, whole_body: bool, streaming: bool) -> None:
        signature = resolved_signature(function)
        everything = list(signature.parameters.values())
        if any(p.kind is p.POSITIONAL_ONLY for p in everything):
            raise TypeError("its parameters are passed by name, so none can be positional-only")
        named = [p for p in everything if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._context_names = [p.name for p in named if _wants_context(p)]
        fields = [p for p in named if p.name not in self._context_names]
        for field in fields:
            adapt_typed_dicts(field.annotation)

        self._body_name: str | None = None
        self._field_names: list[str] | None = None
        self._input: TypeAdapter[Any]
        if fields and (whole_body or (len(fields) == 1 and _wants_body(fields[0]))):
            self._body_name = fields[0].name
            self._input = TypeAdapter(taking_base64(_annotation(fields[0].annotation)))
        elif whole_body:
            self._input = TypeAdapter(Any)
        else:
            self._field_names = [p.name for p in fields]
            open_ended = any(p.kind is p.VAR_KEYWORD for p in everything)
            self._input = TypeAdapter(_input_model(fields, open_ended))
        result = signature.return_annotation
        if streaming:
            result = next(iter(typing.get_args(result)), Any)
        self._results = Results(_annotation(result))
        self.encode = self._results.encode

    def arguments(self, body: bytes | str, ctx: Context) -> dict[str, Any]:
        try:
            value = self._input.validator.validate_json(body or b"{}")
        except ValidationError as error:
            raise _refusal(error) from None
        if self._field_names is not None:
            arguments = dict(zip(self._field_names, value.__dict__.values(), strict=True))
            if value.__pydantic_extra__:
                arguments.update(value.__pydantic_extra__)
        else:
            arguments = {self._body_name: value} if self._body_name else {}
        for name in self._context_names:
            arguments[name] = ctx
        return arguments

    def schemas(self) -> dict[str, Any]:
        try:
            given = self._input.json_schema()
        except PydanticUserError:
            given = {}
        return {"input_schema": given, "output_schema": self._results.schema()}


def _annotation(annotation: Any) -> Any:
    return Any if annotation is _EMPTY else annotation


def _wants_context(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is _EMPTY:
        return parameter.name == "ctx"
    return parameter.annotation in (Context, Context | None)


def _wants_body(parameter: inspect.Parameter) -> bool:
    annotation = parameter.annotation
    if annotation is _EMPTY:
        return parameter.name == "request"
    if typing.get_origin(annotation) is Annotated:
        annotation = typing.get_args(annotation)[0]
    kind = typing.get_origin(annotation) or annotation
    return isinstance(kind, type) and (
        issubclass(kind, BaseModel | Mapping) or dataclasses.is_dataclass(kind)
    )


def _input_model(parameters: list[inspect.Parameter], open_ended: bool) -> type[BaseModel]:
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        name, annotation = parameter.name, _keeping_its_name(parameter)
        # An alias lets a parameter be called `schema`, `json` or `_x`, which a model's field can't.
        if name.startswith(("_", "model_", "field_", "Config")) or hasattr(BaseModel, name):
            name, annotation = f"field_{index}", Annotated[annotation, Field(alias=name)]
        default = PydanticUndefined if parameter.default is _EMPTY else parameter.default
        fields[name] = (annotation, default)
    config = ConfigDict(extra="allow" if open_ended else "forbid")
    return create_model("Input", __config__=config, **fields)


def _keeping_its_name(parameter: inspect.Parameter) -> Any:
    """Its type. If that gives it an alias, it still answers to its own name too."""
    annotation = taking_base64(_annotation(parameter.annotation))
    for note in reversed(getattr(annotation, "__metadata__", ())):
        if isinstance(note, FieldInfo) and (alias := note.validation_alias or note.alias):
            choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
            either = AliasChoices(*choices, parameter.name)
            return Annotated[annotation, Field(validation_alias=either)]
    return annotation


def _refusal(error: ValidationError) -> AgentError:
    problems = error.errors(include_url=False, include_context=False)
    if problems[0]["type"] == "json_invalid" and not problems[0]["loc"]:
        return AgentError("malformed_json", f"{problems[0]['msg']}. Send a JSON object.", 400)
    shown = problems[:_PROBLEMS_SHOWN]
    details = [{"field": field_path(p), "message": p["msg"], "type": p["type"]} for p in shown]
    summary = "; ".join(describe_problems(shown, whole="the body"))
    return AgentError("invalid_input", f"Invalid input. {summary}.", 422, details)
