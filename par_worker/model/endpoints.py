"""The model settings, read from the MODEL_* variables."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from par_wire.errors import AgentError

_PROVIDER_KEYS = {"api.openai.com": "OPENAI_API_KEY", "api.anthropic.com": "ANTHROPIC_API_KEY"}
_HOW_TO_SET = (
    "Set MODEL_ENDPOINTS (such as http://127.0.0.1:11434/v1) and MODEL_NAME in the supervisor's "
    "environment, and `model: true` in the agent's agent.yaml."
)


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    key: str = field(default="", repr=False)
    query: str = field(default="", repr=False)
    price: tuple[float, float] | None = None  # of a million tokens: input, then output

    @property
    def speaks_anthropic(self) -> bool:
        return self.url.endswith("/messages")

    @property
    def is_provider(self) -> bool:
        return _provider_key_name(self.url) is not None

    def cost(self, input_tokens: int, output_tokens: int) -> float | None:
        if self.price is None:
            return None
        for_input, for_output = self.price
        return (input_tokens * for_input + output_tokens * for_output) / 1_000_000


@dataclass(frozen=True)
class ModelSettings:
    endpoints: tuple[Endpoint, ...]
    retries: int
    timeout: float


def is_configured(environment: Mapping[str, str]) -> bool:
    return all(environment.get(name, "").strip() for name in ("MODEL_ENDPOINTS", "MODEL_NAME"))


def read_settings(environment: Mapping[str, str]) -> ModelSettings:
    if not is_configured(environment):
        raise _unusable(f"No model is configured. {_HOW_TO_SET}")
    urls = [url for url in _entries(environment["MODEL_ENDPOINTS"]) if url]
    models = _per_endpoint(environment, "MODEL_NAME", len(urls))
    keys = _per_endpoint(environment, "MODEL_API_KEYS", len(urls))
    if not urls or not all(models):
        raise _unusable(f"MODEL_ENDPOINTS or MODEL_NAME has an empty entry. {_HOW_TO_SET}")
    prices = _read_prices(environment.get("MODEL_PRICES", ""))
    endpoints = []
    for number, (written, model, key) in enumerate(zip(urls, models, keys, strict=True), 1):
        url, query = _split_url(written, number)
        key = _choose_key(url, key, environment)
        endpoints.append(Endpoint(url, model, key, query, prices.get(model)))
    return ModelSettings(
        tuple(endpoints),
        retries=int(_number(environment.get("MODEL_RETRIES") or "2", "MODEL_RETRIES")),
        timeout=_number(environment.get("MODEL_TIMEOUT") or "300", "MODEL_TIMEOUT"),
    )


def _unusable(message: str) -> AgentError:
    return AgentError("model_not_configured", message, status=503)


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]


def _per_endpoint(environment: Mapping[str, str], name: str, count: int) -> list[str]:
    entries = _entries(environment.get(name, ""))
    if len(entries) not in (1, count):
        raise _unusable(
            f"{name} has {len(entries)} entries and MODEL_ENDPOINTS has {count}. "
            "Give one entry, or one for each endpoint."
        )
    return entries * count if len(entries) == 1 else entries


def _split_url(written: str, number: int) -> tuple[str, str]:
    """Splits off the query, which may hold a secret, so that the URL can be shown in errors."""
    try:
        parts = urlsplit(written)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc:
        raise _unusable(
            f"Entry {number} of MODEL_ENDPOINTS is not a plain http(s) URL. Write it like "
            "http://127.0.0.1:11434/v1, and put any key in MODEL_API_KEYS."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path}", parts.query


def _provider_key_name(url: str) -> str | None:
    parts = urlsplit(url)
    if parts.scheme != "https" or parts.port not in (None, 443):
        return None
    return _PROVIDER_KEYS.get(parts.hostname or "")


def _choose_key(url: str, listed_key: str, environment: Mapping[str, str]) -> str:
    name, key = "MODEL_API_KEYS", listed_key
    if not key and (provider_name := _provider_key_name(url)):
        name, key = provider_name, environment.get(provider_name, "").strip()
        if not key:
            raise _unusable(f"{url} needs a key. Set {name} or MODEL_API_KEYS.")
    if not (key.isascii() and key.isprintable()):
        raise _unusable(f"{name} holds a character that no key has. Copy the key again.")
    return key


def _read_prices(text: str) -> dict[str, tuple[float, float]]:
    prices = {}
    for entry in filter(None, _entries(text)):
        model, _, amounts = entry.rpartition("=")
        if not model or amounts.count("/") != 1:
            raise _unusable(
                f"MODEL_PRICES has the entry {entry!r}. Write MODEL=INPUT/OUTPUT with the "
                "prices of a million tokens, such as my-model=2.50/10."
            )
        for_input, for_output = (_number(amount, "MODEL_PRICES") for amount in amounts.split("/"))
        prices[model.strip()] = for_input, for_output
    return prices


def _number(text: str, name: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise _unusable(f"{name} has {text!r} where a number belongs. Write a plain one, like 2.")
    return number
