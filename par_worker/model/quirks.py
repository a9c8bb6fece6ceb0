"""What one server refuses, learnt from its own errors.

Models differ in the parameters they take, and a list of model names would be stale within weeks.
"""

import re
from dataclasses import dataclass, replace

from par_wire.models.causes import Cause
from par_wire.models.failures import Failure
from par_worker.model.types import Request

_OPTIONAL = (
    *(Cause.TEMPERATURE, Cause.STOP, Cause.STREAM_OPTIONS),
    *(Cause.SCHEMA, Cause.REASONING_EFFORT, Cause.CACHE_CONTROL),
)
# The server may have refused only this request's value.
_NOT_REMEMBERED = {Cause.SCHEMA, Cause.REASONING_EFFORT}
_LIMIT_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_SMALLEST_LIMIT = 256


@dataclass(frozen=True)
class Quirks:
    limit_name: str = "max_tokens"
    refused: frozenset[Cause] = frozenset()
    refused_fields: frozenset[str] = frozenset()  # Of messages.
    needs_responses: bool = False
    tools_need_responses: bool = False
    largest_limit: int | None = None
    replays: bool = True  # Whether earlier turns go back with their reasoning and signatures.

    def for_next_request(self) -> "Quirks":
        """Without what was learnt about one schema, one length or one conversation."""
        refused = self.refused - _NOT_REMEMBERED - {Cause.LIMIT}
        return replace(self, refused=refused, largest_limit=None, replays=True)

    def allows(self, option: Cause) -> bool:
        return option not in self.refused

    def limit(self, max_tokens: int) -> int:
        return min(max_tokens, self.largest_limit or max_tokens)

    def uses_responses(self, request: Request) -> bool:
        return self.needs_responses or (self.tools_need_responses and bool(request.tools))

    def remedies(self, request: Request, limit: int | None, failure: Failure) -> list["Quirks"]:
        """The changes that may satisfy the server, best first. Some may not alter the request."""
        causes, found = failure.causes, []
        if Cause.NEEDS_RESPONSES in causes:
            # Only where it is needed, since that API has no `stop`.
            only_tools = bool(request.tools)
            found.append(replace(self, tools_need_responses=True, needs_responses=not only_tools))
        if failure.status not in (400, 422):
            return found
        found += [replace(self, refused=self.refused | {c}) for c in _OPTIONAL if c in causes]
        if Cause.LIMIT_TOO_LARGE in causes:
            if limit and limit // 2 >= _SMALLEST_LIMIT:
                found.append(replace(self, largest_limit=limit // 2))
        elif Cause.LIMIT in causes and self.allows(Cause.LIMIT):
            # Try the limit's other name. It is never dropped, because budgets depend on it.
            other = _LIMIT_NAMES[self.limit_name]
            found.append(replace(self, limit_name=other, refused=self.refused | {Cause.LIMIT}))
        if named := request.added_fields().intersection(re.findall(r"\w+", failure.message)):
            found.append(replace(self, refused_fields=self.refused_fields | named))
        if not causes & {Cause.LIMIT_TOO_LARGE, Cause.PROMPT_TOO_LONG}:
            # A signature stops being valid when an earlier message changes, or another model
            # reads it. No provider has a code for that, so this is the last thing tried.
            found.append(replace(self, replays=False))
        return found
