"""The routes, as the operator wrote them."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from par_router.patterns import compile_pattern, words_of
from par_worker.search import NameOrOff
from par_worker.settings import parse_settings, split_commas

SURE = 2


Names = Annotated[list[str], BeforeValidator(split_commas)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class Rule(_Section):
    points: int = SURE
    patterns: Names
    follows: int = Field(0, ge=0)
    _compiled: list[re.Pattern[str]]

    def compile(self, word_lists: Mapping[str, list[str]]) -> None:
        self._compiled = [compile_pattern(pattern, word_lists) for pattern in self.patterns]

    def find(self, words: str) -> str | None:
        matches = (pattern.search(words) for pattern in self._compiled)
        return next((match[0].strip() for match in matches if match), None)


class Route(_Section):
    agent: str
    export: str = "invoke"
    description: str = ""
    examples: Names = []
    tools: Names = []
    keywords: Names = []
    rules: dict[str, Rule] = {}
    input: dict[str, Any] = {"message": "$message"}
    use_embeddings: bool = True
    keeps_history: bool = False
    forget: str | None = None

    @property
    def takes_files(self) -> bool:
        return '"$files"' in json.dumps(self.input)


class Settings(_Section):
    default: str
    use_model: bool
    routes: dict[str, Route]
    words: dict[str, Names] = {}
    embedder: NameOrOff
    embedding_wait: float = Field(gt=0)
    recent_exchanges: int = Field(ge=1, le=100)
    kept_conversations: int = Field(ge=0, le=10**9)
    kept_bytes: int = Field(ge=0, le=10**15)
    file_bytes: int = Field(ge=0)

    @model_validator(mode="after")
    def _prepare_rules(self) -> Self:
        if self.default not in self.routes:
            raise ValueError(f"the default, {self.default!r}, is not one of the routes")
        for route in self.routes.values():
            if route.keywords:
                route.rules["has a keyword"] = Rule(patterns=list(map(words_of, route.keywords)))
            for rule in route.rules.values():
                rule.compile(self.words)
        return self


def read_settings(values: Mapping[str, Any]) -> Settings:
    return _read_once(json.dumps(values))


@lru_cache(maxsize=1)
def _read_once(written: str) -> Settings:
    return parse_settings(Settings, json.loads(written))
