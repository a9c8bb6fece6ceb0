"""Which endpoints a request may go to, and under which model's name."""

from dataclasses import replace

from par_supervisor.features.models.gateway.errors import invalid
from par_supervisor.features.models.gateway.request import EMBEDDINGS, ModelRequest
from par_wire.errors import AgentError
from par_wire.models.endpoints import Endpoint, ModelSettings

_rests: dict[tuple[str, str, str], float] = {}
_MOST_RESTS = 10_000


class Target:
    """An endpoint and a model. Its `Retry-After` binds all agents that use it with the same key."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._name = endpoint.url, endpoint.key, endpoint.model

    @property
    def retry_at(self) -> float:
        return _rests.get(self._name, 0.0)

    @retry_at.setter
    def retry_at(self, moment: float) -> None:
        if len(_rests) >= _MOST_RESTS:
            _rests.clear()
        _rests[self._name] = moment


def speaking(settings: ModelSettings, anthropic: bool) -> list[Endpoint]:
    if found := [each for each in settings.endpoints if each.speaks_anthropic == anthropic]:
        return found
    api, url = ("Anthropic", "ends in /messages") if anthropic else ("OpenAI", "ends in /v1")
    raise AgentError(
        "model_not_configured",
        f"No endpoint speaks {api}'s API, and PAR's gateway does not translate. "
        f"Add a URL that {url} to MODEL_ENDPOINTS.",
        503,
    )


def targets(settings: ModelSettings, request: ModelRequest, number: str | None) -> list[Target]:
    """In order of preference. `number` names the one endpoint that `ctx.model` wants."""
    anthropic, named = request.api.is_anthropic, request.model
    for model in (named, *request.models_in_tools()):
        check_allowed(settings, model)
    if (settings.allowed or settings.prices) and (field := request.fallback_field()):
        raise invalid(f"With `{field}`, PAR can't tell which model answers. Leave it out.")
    endpoints = speaking(settings, anthropic)
    if number is not None:
        numbered = {str(n): each for n, each in enumerate(settings.endpoints, 1)}
        if (chosen := numbered.get(number)) not in endpoints or chosen is None:
            raise invalid(f"There is no endpoint {number!r:.20} for {request.api.path}.")
        pairs = [(chosen, named)]
    # The first model stands for each endpoint's own. Another model's embeddings would be useless.
    elif request.api is not EMBEDDINGS and named in (
        settings.endpoints[0].model,
        endpoints[0].model,
    ):
        pairs = [(each, each.model or named) for each in endpoints]
    else:
        serving = [each for each in endpoints if each.model == named]
        pairs = [(each, named) for each in serving or endpoints]
    if not (allowed := [pair for pair in pairs if settings.allows(pair[1])]):
        check_allowed(settings, pairs[0][1])
    return [
        Target(replace(each, model=model, price=settings.price(model, anthropic)))
        for each, model in allowed
    ]


def check_allowed(settings: ModelSettings, model: object) -> None:
    if not settings.allows(str(model)):
        raise AgentError(
            "model_not_allowed",
            f"This agent may not use the model {model!r:.200}. It may use "
            f"{', '.join(settings.allowed)}. The operator sets that with MODEL_ALLOWED.",
            403,
        )
