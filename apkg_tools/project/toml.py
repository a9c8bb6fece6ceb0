"""Reads a TOML file into a model of the keys that PAR uses."""

import tomllib
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import LOCK_LIMIT, read_text


class Table(BaseModel):
    """Its fields are spelt with hyphens in the file. Other keys are ignored."""

    model_config = ConfigDict(frozen=True, alias_generator=lambda name: name.replace("_", "-"))


T = TypeVar("T", bound=Table)


def read_toml(path: Path, model: type[T], findings: Findings) -> T | None:
    """None if the file has errors, which are added to `findings`."""
    try:
        return model.model_validate(tomllib.loads(read_text(path, findings, LOCK_LIMIT)))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        findings.error("", f"not valid TOML: {error}. Fix it and build again.")
    except ValidationError as error:
        first = error.errors()[0]
        problem = first.get("ctx", {}).get("error") or f"{first['msg']}. Correct it."
        findings.error(".".join(map(str, first["loc"])), str(problem))
    return None
