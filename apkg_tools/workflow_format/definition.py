"""The model of a workflow, as the reader returns it."""

from dataclasses import dataclass
from typing import Any, Literal

Action = Literal["tool", "agent", "read", "write", "set", "instruction", "ask", "sleep"]
# A variable and the key read from it: ("steps", "fetch"). None stands for any key.
Reference = tuple[str, str | None]

ALL_TOOLS = "*"
DEFAULT_ACTIONS = 1000
DEFAULT_TURNS = 20


@dataclass(frozen=True)
class Formula:
    """A JSON value in which every string is a template, and what those templates read."""

    source: Any
    reads: frozenset[Reference] = frozenset()
    is_condition: bool = False  # If so, it gives true or false, and an undefined value is false.

    def uses(self, variable: str) -> bool:
        return any(name == variable for name, _ in self.reads)


@dataclass(frozen=True)
class Step:
    id: str
    action: Action
    # Those of its keys that hold templates, such as `input`, by name.
    inputs: Formula
    tools: tuple[str, ...] = ()
    agent: str = ""
    export: str = ""
    when: Formula | None = None
    for_each: Formula | None = None
    retries: int = 0
    max_tokens: int | None = None
    # Of an `ask`.
    schema: Any = None
    by: Literal["caller", "approver"] = "caller"
    timeout: float | None = None

    @property
    def waits(self) -> bool:
        return self.action in ("ask", "sleep")

    @property
    def asks_model(self) -> bool:
        return "instruction" in self.inputs.source

    @property
    def reads(self) -> frozenset[Reference]:
        formulas = (self.inputs, self.when, self.for_each)
        return frozenset(read for formula in formulas if formula for read in formula.reads)


@dataclass(frozen=True)
class Workflow:
    """A checked workflow. If it has no steps, a model works towards the objectives."""

    description: str
    objectives: tuple[str, ...]
    steps: tuple[Step, ...]
    max_iterations: int
    timeout: float | None
    max_reply_tokens: int | None = None

    @property
    def reads(self) -> frozenset[Reference]:
        return frozenset(read for step in self.steps for read in step.reads)

    @property
    def asks_model(self) -> bool:
        return not self.steps or any(step.asks_model for step in self.steps)

    @property
    def uses_state(self) -> bool:
        reads_state = any(variable == "state" for variable, _ in self.reads)
        return not self.steps or reads_state or any(step.action == "set" for step in self.steps)

    @property
    def uses_last_run(self) -> bool:
        return not self.steps or bool(self.reads & {("state", "last_run"), ("state", None)})
