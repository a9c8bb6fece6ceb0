"""Keeps secret values out of logs and errors."""

import json
import re
from collections.abc import Iterable
from typing import Any

from par_wire.errors import AgentError

MASK = "[secret]"
# Masking a value such as "1" would garble all output and protect nothing.
SHORTEST_SECRET = 4


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = set()
        for secret in secrets:
            # Logs are masked line by line, and a value is often printed as a literal.
            forms |= {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1]}
            forms |= {line.strip() for line in secret.splitlines()}
        usable = sorted((f for f in forms if len(f) >= SHORTEST_SECRET), key=len, reverse=True)
        self.longest = len(usable[0]) if usable else 0
        self._pattern = re.compile("|".join(map(re.escape, usable))) if usable else None

    def text(self, text: str) -> str:
        return self._pattern.sub(MASK, text) if self._pattern else text

    def error(self, error: AgentError) -> AgentError:
        if self._pattern is None:
            return error
        message = self.text(str(error.message))
        return AgentError(error.code, message, error.status, self.value(error.details))

    def value(self, value: Any) -> Any:
        """JSON data, with its texts masked."""
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        return self.text(str(value))
