"""What one server refuses, learnt from its own error messages.

Models differ in the parameters they take, and a list of model names would be stale within weeks.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_SCHEMA_WORDS = r"response_format|output_config|schema|structured output|grammar"
_OPTIONAL = {
    "temperature": r"temperature",
    "stop": r"""['"`]stop['"`]|\bstop (is|seq|param)|param\w*:? stop\b""",
    "stream_options": r"stream_options|include_usage",
    "response_format": _SCHEMA_WORDS,
    "output_config": _SCHEMA_WORDS,
}
_LIMIT_NAMES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_TOO_LARGE = r"too large|at most|maximum|exceed|less than|\d > \d"
_SMALLEST_LIMIT = 256


@dataclass
class Quirks:
    limit_name: str = "max_tokens"
    refused: set[str] = field(default_factory=set)
    largest_limit: int | None = None

    def for_next_request(self) -> "Quirks":
        """A copy for later requests, without what was learnt about one schema or one length."""
        return Quirks(self.limit_name, self.refused - {"response_format", "output_config"})

    def limit(self, max_tokens: int) -> int:
        return min(max_tokens, self.largest_limit or max_tokens)

    def learn(self, body: Mapping[str, Any], complaint: str) -> bool:
        """Adapts to the server's error about `body`. False if there is nothing to change."""
        complaint = complaint.lower()
        for name, words in _OPTIONAL.items():
            if name in body and re.search(words, complaint):
                self.refused.add(name)
                return True
        limit = body.get(self.limit_name)
        if limit is None:
            return False
        names_limit = self.limit_name in complaint
        if (names_limit or "in the completion" in complaint) and re.search(_TOO_LARGE, complaint):
            self.largest_limit = limit // 2
            return bool(limit // 2 >= _SMALLEST_LIMIT)
        # Try the limit's other name. It is never dropped, because budgets depend on it.
        if names_limit and self.limit_name not in self.refused:
            self.refused.add(self.limit_name)
            self.limit_name = _LIMIT_NAMES[self.limit_name]
            return True
        return False
