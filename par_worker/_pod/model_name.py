"""Asks model servers which model they serve, for a pod that was told no name."""

from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx2

from par_wire.errors import AgentError
from par_wire.models.endpoints import Endpoint, read_settings

_TIMEOUT = 10
_FIX = "Name it with `model:` in the CONFIG_PATH file, or with MODEL_NAME."


async def served_models(environment: Mapping[str, str]) -> str:
    """A value for MODEL_NAME: the one model of each endpoint."""
    if not environment.get("MODEL_ENDPOINTS", "").strip():
        message = "The workflow needs a model. Set MODEL_ENDPOINTS, like http://127.0.0.1:11434/v1."
        raise AgentError("model_not_configured", message, 503)
    endpoints = read_settings({**environment, "MODEL_NAME": "unknown"}).endpoints
    return ",".join([await _only_model(endpoint) for endpoint in endpoints])


async def _only_model(endpoint: Endpoint) -> str:
    if endpoint.speaks_anthropic:
        raise _unknown(endpoint, "lists none")
    headers = {"authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
    is_local = urlsplit(endpoint.url).hostname in ("localhost", "127.0.0.1", "::1")
    try:
        async with httpx2.AsyncClient(timeout=_TIMEOUT, trust_env=not is_local) as client:
            url = f"{endpoint.url}/models?{endpoint.query}".removesuffix("?")
            reply = await client.get(url, headers=headers)
    except httpx2.HTTPError as error:
        raise _unknown(endpoint, f"can't be asked ({type(error).__name__})") from None
    try:
        names = [str(model["id"]) for model in reply.json()["data"]]
    except (ValueError, KeyError, TypeError):
        raise _unknown(endpoint, f"gave no list of models (status {reply.status_code})") from None
    if len(names) == 1:
        return names[0]
    raise _unknown(endpoint, f"serves several: {', '.join(names[:10])}" if names else "lists none")


def _unknown(endpoint: Endpoint, problem: str) -> AgentError:
    message = f"No model is named, and {endpoint.url} {problem[:500]}. {_FIX}"
    return AgentError("model_not_configured", message, 503)
