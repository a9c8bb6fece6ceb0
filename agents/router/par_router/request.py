"""What a caller sends, and how it becomes the chosen agent's input."""

from typing import Any

from pydantic import BaseModel, Field


class Request(BaseModel):
    message: str = Field(pattern=r"\S", max_length=100_000)
    agent_type: str | None = Field(None, description="A route's name. It overrides the rules.")
    tools_requested: list[str] | None = Field(None, description="execute_goal means the coder.")
    conversation_history: list[dict[str, Any]] | None = None
    conversation_id: str | None = Field(None, description="Its history and files are kept.")
    system: str | None = Field(None, description="Instructions for chat.")
    files: dict[str, Any] | None = None

    def fill(self, template: Any) -> Any:
        """Replaces each value like `$message` with that field, leaving out those not given."""
        if isinstance(template, dict):
            return {key: self.fill(v) for key, v in template.items() if not self._is_missing(v)}
        if isinstance(template, list):
            return [self.fill(value) for value in template if not self._is_missing(value)]
        return getattr(self, template[1:]) if _names_field(template) else template

    def _is_missing(self, value: Any) -> bool:
        return _names_field(value) and getattr(self, value[1:]) is None


def _names_field(value: object) -> bool:
    return isinstance(value, str) and value.startswith("$") and value[1:] in Request.model_fields
