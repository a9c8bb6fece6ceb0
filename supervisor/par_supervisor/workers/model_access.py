"""What `model: gateway` gives a worker in place of the operator's endpoints and keys."""

import contextlib
import json
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from apkg_tools.errors import PackageError
from apkg_tools.manifest.variables import fill_variables
from par_supervisor.core.settings import Settings
from par_supervisor.store.revision import Revision
from par_wire.errors import AgentError
from par_wire.models.endpoints import GATEWAY_VARIABLE, PROVIDERS, read_settings
from par_wire.models.messages import LONGEST_WAIT, unknown_key

MODEL_KEYS = ("MODEL_API_KEYS", *PROVIDERS)
MODEL_SETTINGS = ("MODEL_ENDPOINTS", "MODEL_NAME", "MODEL_PRICES", "MODEL_RETRIES", "MODEL_TIMEOUT")
# For each provider's key: the variable with which its SDK is sent elsewhere, and the path to add.
_BASE_URLS = {
    "OPENAI_API_KEY": ("OPENAI_BASE_URL", ""),
    "ANTHROPIC_API_KEY": ("ANTHROPIC_BASE_URL", "/v1/messages"),
}
GATEWAY_SETTINGS = (
    *(*MODEL_SETTINGS, *MODEL_KEYS, "MODEL_ALLOWED", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
    *("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"),
)
WITHHELD = frozenset(GATEWAY_SETTINGS) - {"MODEL_NAME"}


class ModelKeys:
    """The key of each live worker that has `model: gateway`."""

    def __init__(self) -> None:
        self.port = 0
        self._on_end: Callable[[str], None] = lambda agent: None
        self._holders: dict[str, Revision] = {}
        self._counts: Counter[str] = Counter()

    def connect(self, port: int, on_end: Callable[[str], None]) -> None:
        """Takes the gateway's port, and whom to tell the agent's name when a key has ended."""
        self.port, self._on_end = port, on_end

    def holder(self, key: str) -> Revision:
        if (revision := self._holders.get(key.partition(".")[0])) is None:
            raise unknown_key()
        return revision

    def has_any(self, agent: str) -> bool:
        return self._counts[agent] > 0

    @contextlib.contextmanager
    def issue(self, revision: Revision, settings: Settings) -> Iterator[dict[str, str]]:
        """The variables that lead a worker to the gateway. Its key ends with the block."""
        if revision.manifest.model != "gateway":
            yield {}
            return
        with self.held(key := f"par-{secrets.token_hex(24)}", revision):
            yield _for_worker(f"http://127.0.0.1:{self.port}", key, _chosen(revision, settings))

    @contextlib.contextmanager
    def held(self, key: str, revision: Revision) -> Iterator[None]:
        agent = revision.manifest.name
        self._holders[key] = revision
        self._counts[agent] += 1
        try:
            yield
        finally:
            del self._holders[key]
            self._counts[agent] -= 1
            self._on_end(agent)


def model_settings(revision: Revision, settings: Settings) -> dict[str, str]:
    """The gateway's settings for this agent. With no MODEL_ENDPOINTS, each key has its provider."""
    chosen = _chosen(revision, settings)
    if chosen.get("MODEL_ENDPOINTS", "").strip():
        return chosen
    urls = {}
    for key_name, (base_name, path) in _BASE_URLS.items():
        base = chosen.get(base_name, "").strip().rstrip("/")
        # A key that a package sends elsewhere is not the provider's.
        if chosen.get(key_name, "").strip() and (
            base or base_name not in ignored_variables(revision)
        ):
            urls[key_name] = base + path if base else PROVIDERS[key_name]
    keys = ",".join(chosen[name] for name in urls)
    return chosen | {"MODEL_ENDPOINTS": ",".join(urls.values()), "MODEL_API_KEYS": keys}


def as_worker_sees_it(revision: Revision) -> Revision:
    """With `model: gateway`, the revision without any of the gateway's settings."""
    if (manifest := revision.manifest).model != "gateway":
        return revision
    changes = {
        "environment": {k: it for k, it in manifest.environment.items() if k not in WITHHELD},
        "secrets": [name for name in manifest.secrets if name not in WITHHELD],
    }
    kept = {name: value for name, value in revision.secrets.items() if name not in WITHHELD}
    return replace(revision, manifest=manifest.model_copy(update=changes), secrets=kept)


def ignored_variables(revision: Revision) -> list[str]:
    """A package that could choose an endpoint would have the gateway's network, unconfined."""
    packaged, given = revision.package.manifest.environment, revision.manifest.environment
    names = ("MODEL_ENDPOINTS", "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")
    return [
        name
        for name in names
        if name in packaged
        and name not in revision.operator_variables
        and name not in revision.secrets
        and given[name]
    ]


def _chosen(revision: Revision, settings: Settings) -> dict[str, str]:
    """The supervisor's variables, under the operator's for this agent and the package's model."""
    inherited = {name: os.environ[name] for name in GATEWAY_SETTINGS if name in os.environ}
    passed = {name: os.environ[name] for name in settings.pass_env if name in os.environ}
    values = passed | dict(revision.secrets)
    own: dict[str, str] = {}
    for name, text in revision.manifest.environment.items():
        with contextlib.suppress(PackageError):  # The agent's start reports it.
            if name in GATEWAY_SETTINGS and name in revision.operator_variables:
                own |= fill_variables({name: text}, values)
            elif name == "MODEL_NAME":  # The worker sees this one, so no key may be filled in.
                harmless = {k: it for k, it in values.items() if k not in WITHHELD}
                own |= fill_variables(
                    {name: text}, harmless, defaults=revision.package.manifest.environment
                )
    own |= {name: value for name, value in revision.secrets.items() if name in GATEWAY_SETTINGS}
    servers = {"MODEL_API_KEYS": "MODEL_ENDPOINTS"} | {k: it[0] for k, it in _BASE_URLS.items()}
    for key_name, server in servers.items():
        if server in own and own[server] != inherited.get(server):
            inherited.pop(key_name, None)  # It was meant for another server.
    return inherited | own


def _for_worker(url: str, key: str, chosen: Mapping[str, str]) -> dict[str, str]:
    try:
        settings = read_settings(chosen)
        for_client = {
            "gateway": f"{url}/v1",
            "MODEL_ENDPOINTS": ",".join(each.url for each in settings.endpoints),
            # The gateway is to time out first, even after it has waited for a budget.
            "MODEL_TIMEOUT": str(settings.timeout + 2 * LONGEST_WAIT),
            **{
                name: chosen.get(name, "")
                for name in ("MODEL_NAME", "MODEL_PRICES", "MODEL_RETRIES")
            },
        }
    except AgentError as error:
        for_client = {"problem": error.message}
    variables = {
        GATEWAY_VARIABLE: json.dumps(for_client | {"key": key}),
        **dict.fromkeys(PROVIDERS, key),
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",  # LlamaIndex reads only this one.
        "ANTHROPIC_BASE_URL": url,
    }
    if name := chosen.get("MODEL_NAME", "").partition(",")[0].strip():
        variables["MODEL_NAME"] = name
    return variables
