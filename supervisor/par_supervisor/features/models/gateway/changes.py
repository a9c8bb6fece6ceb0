"""What the gateway changes in a request: its model, its limit, and asking a stream for usage."""

from typing import Any

from par_supervisor.features.models.gateway.answer import Answer
from par_supervisor.features.models.gateway.request import CHAT, ModelRequest
from par_wire.models.endpoints import Endpoint

_SMALLEST_RETRIED = 4096


class Changes:
    def __init__(self, request: ModelRequest, endpoint: Endpoint, limit: int | None) -> None:
        self._request = request
        self._model = endpoint.model
        self._limit = limit
        self.asks_usage = request.api is CHAT and request.stream and not request.wants_usage
        # The names to try, if the gateway adds the limit. OpenAI's newer models refuse the old one.
        names = () if request.has_limit or not limit else request.api.limit_names
        self._names = list(reversed(names) if endpoint.is_provider else names)

    def body(self) -> bytes:
        request, limit = self._request, self._limit
        fields: dict[str, Any] = {"model": self._model}
        if limit:
            fields |= {name: min(given, limit) for name, given in request.limits.items()}
            fields |= dict.fromkeys(self._names[:1], limit)
        if self.asks_usage:
            options = request.fields.get("stream_options") or {}
            fields["stream_options"] = options | {"include_usage": True}
        return request.with_changes(fields)

    def adapt(self, refusal: Answer) -> bool:
        """Alters an addition that the server may have refused. False if there is none to alter."""
        if refusal.status not in (400, 422):
            return False
        complaint = refusal.body.lower()
        added_options = self.asks_usage and "stream_options" not in self._request.fields
        if added_options and (b"stream_options" in complaint or b"include_usage" in complaint):
            self.asks_usage = False
            return True
        if not (self._names and self._limit):
            return False
        match refusal.parsed():
            case {"error": {"code": "unsupported_parameter", "param": name}} if self._names[1:]:
                return bool(name == self._names.pop(0))
        # The model's own limit is not known, and may be lower.
        if self._limit >= _SMALLEST_RETRIED and b"token" in complaint:
            self._limit //= 4
            return True
        return False
