"""The model settings, read from the MODEL_* variables."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from par_wire.errors import AgentError
from par_wire.models.counts import Counts
from par_wire.models.prices import Price

# A worker with `model: gateway` finds the gateway, and the endpoints behind it, in this variable.
GATEWAY_VARIABLE = "PAR_MODEL_GATEWAY"
# Asks the gateway for one attempt at the endpoint of this number. `ctx.model` sends it, because
# it writes each endpoint's own format, and so has to choose the next endpoint itself.
ENDPOINT_HEADER = "par-endpoint"
PROVIDERS = {
    "OPENAI_API_KEY": "https://api.openai.com/v1",
    "ANTHROPIC_API_KEY": "https://api.anthropic.com/v1/messages",
}
_PROVIDER_KEYS = {urlsplit(url).hostname: name for name, url in PROVIDERS.items()}
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_SHORTEST_KEY = 12  # A shorter value in a query is a setting, such as a version.
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# What Anthropic charges to read from its cache and to write to it, in multiples of input.
_ANTHROPIC_CACHE_RATES = (0.1, 1.25)
_HOW_TO_SET = (
    "Set MODEL_ENDPOINTS (such as http://127.0.0.1:11434/v1) and MODEL_NAME in the supervisor's "
    "environment, and `model: gateway` in the agent's agent.yaml."
)


@dataclass(frozen=True)
class Endpoint:
    url: str  # It holds no secret, so errors may show it.
    model: str
    key: str = field(default="", repr=False)
    query: str = field(default="", repr=False)
    price: Price | None = None
    account: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # Headers, for OpenAI.
    # The gateway's base URL and this endpoint's number there, if it is reached that way.
    gateway: tuple[str, int] | None = None

    @property
    def speaks_anthropic(self) -> bool:
        return self.url.endswith("/messages")

    @property
    def speaks_responses(self) -> bool:
        return self.url.endswith("/responses")

    @property
    def is_provider(self) -> bool:
        return _provider_key_name(self.url) is not None

    @property
    def is_local(self) -> bool:
        """Whether it is reached by plain HTTP on this machine, and so needs no proxy."""
        address = urlsplit(self.address(""))
        return address.scheme == "http" and address.hostname in _LOOPBACK

    def address(self, path: str) -> str:
        """Where to send a request for a path such as /chat/completions or /messages."""
        if self.gateway:
            return self.gateway[0] + path
        base = self.url.removesuffix("/messages").removesuffix("/responses")
        return f"{base}{path}?{self.query}" if self.query else base + path

    def headers(self) -> dict[str, str]:
        headers = {ENDPOINT_HEADER: str(self.gateway[1])} if self.gateway else {}
        if self.speaks_anthropic:
            headers["anthropic-version"] = "2023-06-01"
        return headers | dict(self.account) | self.credential(self.key)

    def credential(self, key: str) -> dict[str, str]:
        if not key:
            return {}
        return {"x-api-key": key} if self.speaks_anthropic else {"authorization": f"Bearer {key}"}

    def secrets_in_errors(self) -> list[str]:
        """The key and the query, in each spelling that a server's error may quote."""
        values = [pair.partition("=")[2] for pair in self.query.split("&")]
        keys = [it for it in (*values, *map(unquote, values)) if len(it) >= _SHORTEST_KEY]
        return [it for it in (self.key, self.key.replace("/", "\\/"), self.query, *keys) if it]

    def cost(self, counts: Counts) -> float | None:
        return None if self.price is None else self.price.of(counts)


@dataclass(frozen=True)
class ModelSettings:
    endpoints: tuple[Endpoint, ...]
    retries: int | None  # None leaves it to `Failover`.
    timeout: float
    prices: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    allowed: tuple[str, ...] = ()

    def allows(self, model: str) -> bool:
        return not self.allowed or any(fnmatchcase(model, each) for each in self.allowed)

    def price(self, model: str, anthropic: bool) -> Price | None:
        """The price given for this very name, or else for the first pattern that fits it."""
        fitting = (given for each, given in self.prices.items() if fnmatchcase(model, each))
        if (given := self.prices.get(model) or next(fitting, None)) is None:
            return None
        usual = [given[0] * rate for rate in (_ANTHROPIC_CACHE_RATES if anthropic else (1, 1))]
        return Price(*given, *usual[len(given) - 2 :])


def is_configured(environment: Mapping[str, str]) -> bool:
    try:
        environment = _behind_gateway(environment)
    except AgentError:
        return False
    return all(environment.get(name, "").strip() for name in ("MODEL_ENDPOINTS", "MODEL_NAME"))


def read_settings(environment: Mapping[str, str], *, needs_name: bool = True) -> ModelSettings:
    """Raises `model_not_configured`. The gateway needs no MODEL_NAME, as each request has one."""
    environment = _behind_gateway(environment)
    has_endpoints = environment.get("MODEL_ENDPOINTS", "").strip()
    if not has_endpoints or (needs_name and not is_configured(environment)):
        raise _unusable(f"No model is configured. {_HOW_TO_SET}")
    urls = [url for url in _entries(environment["MODEL_ENDPOINTS"]) if url]
    models = _per_endpoint(environment, "MODEL_NAME", len(urls))
    keys = _per_endpoint(environment, "MODEL_API_KEYS", len(urls))
    if not urls or (needs_name and not all(models)):
        raise _unusable(f"MODEL_ENDPOINTS or MODEL_NAME has an empty entry. {_HOW_TO_SET}")
    retries = environment.get("MODEL_RETRIES")
    general = ModelSettings(
        (),
        retries=int(_number(retries, "MODEL_RETRIES")) if retries else None,
        timeout=_number(environment.get("MODEL_TIMEOUT") or "300", "MODEL_TIMEOUT"),
        prices=_read_prices(environment.get("MODEL_PRICES", "")),
        allowed=tuple(filter(None, _entries(environment.get("MODEL_ALLOWED", "")))),
    )
    endpoints = []
    for number, (written, model, key) in enumerate(zip(urls, models, keys, strict=True), 1):
        url, query = _split_url(written, number)
        price = general.price(model, url.endswith("/messages"))
        gateway = (environment["gateway"], number) if GATEWAY_VARIABLE in environment else None
        key = _choose_key(url, key, environment)
        endpoints.append(
            Endpoint(url, model, key, query, price, _account(url, environment), gateway)
        )
    return replace(general, endpoints=tuple(endpoints))


def _behind_gateway(environment: Mapping[str, str]) -> Mapping[str, str]:
    """With `model: gateway`, the settings are those that the supervisor passed on, less keys."""
    if not (given := environment.get(GATEWAY_VARIABLE)):
        return environment
    passed: dict[str, str] = json.loads(given)
    if "problem" in passed:
        raise _unusable(passed["problem"])
    return {**passed, "MODEL_API_KEYS": passed["key"], GATEWAY_VARIABLE: ""}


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


def _account(url: str, environment: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    names = _OPENAI_ACCOUNT if _provider_key_name(url) == "OPENAI_API_KEY" else {}
    return tuple(
        (header, environment[name]) for header, name in names.items() if environment.get(name)
    )


def _read_prices(text: str) -> dict[str, tuple[float, ...]]:
    prices = {}
    for entry in filter(None, _entries(text)):
        model, _, amounts = entry.rpartition("=")
        if not model or not 1 <= amounts.count("/") <= 3:
            raise _unusable(
                f"MODEL_PRICES has the entry {entry!r}. Write MODEL=INPUT/OUTPUT with the "
                "prices of a million tokens, such as my-model=2.50/10. Those of reading from and "
                "writing to the cache may follow: my-model=2.50/10/0.25/3."
            )
        prices[model.strip()] = tuple(_number(each, "MODEL_PRICES") for each in amounts.split("/"))
    return prices


def _number(text: str, name: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise _unusable(f"{name} has {text!r} where a number belongs. Write a plain one, like 2.")
    return number
