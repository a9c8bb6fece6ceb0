"""Which environment variables a worker gets. Nothing passes that isn't named here."""

import os
import site
import sys
from collections.abc import Mapping

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Manifest
from apkg_tools.manifest.variables import fill_variables
from par_supervisor.core.errors import StartFailed
from par_supervisor.core.settings import Settings
from par_supervisor.environments.environment import Environment
from par_supervisor.store.revision import Revision
from par_supervisor.workers.model_access import (
    GATEWAY_SETTINGS,
    MODEL_KEYS,
    MODEL_SETTINGS,
    WITHHELD,
    as_worker_sees_it,
)
from par_wire.spec import mount_variable

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "AWS_CA_BUNDLE", "HTTPLIB2_CA_CERTS", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "NODE_EXTRA_CA_CERTS", "DENO_CERT", "NIX_SSL_CERT_FILE"),
)
_HARMLESS = (
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHOME"),
    *("OPENBLAS_CORETYPE", "PAR_DISABLE_KERNEL_FEATURES"),
)
_PLACES = ("WORKSPACE_PATH", "AGENT_CODE_PATH", "HOME", "TMPDIR", "VIRTUAL_ENV")
_UNKNOWN = "\ufffe"  # Stands for a value that is known only at a start.
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_KEYS = (*MODEL_KEYS, "MCP_TOKENS")
_TOOL_SETTINGS = ("MCP_SERVERS", "MCP_TOKENS")
# Keys that are listed by position, and the list of servers that they were meant for.
_KEYS_FOR = {"MODEL_API_KEYS": "MODEL_ENDPOINTS", "MCP_TOKENS": "MCP_SERVERS"}


def _inherited(names: tuple[str, ...]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def base_variables() -> dict[str, str]:
    """For the template, and so in every worker's /proc/self/environ."""
    user_site = {"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {}
    return {
        "LANG": "C.UTF-8",
        **_inherited(_HARMLESS),
        **_certificates(),
        **user_site,
        "PATH": f"{os.path.dirname(sys.executable)}:{SYSTEM_PATH}",
        "PYTHONUNBUFFERED": "1",
        "GRPC_ENABLE_FORK_SUPPORT": "0",  # Its fork hooks stall and log when an agent forks.
        "GRPC_VERBOSITY": "NONE",
        "MALLOC_ARENA_MAX": "2",
    }


def gateway_process_variables() -> dict[str, str]:
    return base_variables() | _inherited((*_PROXIES, *map(str.upper, _PROXIES)))


def certificate_paths() -> list[str]:
    return [path for paths in _certificates().values() for path in paths.split(":") if path]


def _certificates() -> dict[str, str]:
    """With absolute paths, as a worker has another working directory. A value may list several."""
    return {
        name: ":".join(path and os.path.abspath(path) for path in paths.split(":"))
        for name, paths in _inherited(_CERTIFICATES).items()
    }


def check_variables(revision: Revision, settings: Settings) -> None:
    """Fail as `agent_variables` will, before any time is spent on installing."""
    places = dict.fromkeys([*_PLACES, *map(mount_variable, revision.grants.mounts)], "/")
    seen = as_worker_sees_it(revision)
    gateway = dict.fromkeys(GATEWAY_SETTINGS if seen is not revision else (), "")
    agent_variables(seen.manifest, seen.secrets, settings, places, gateway)


def shared_variables(revision: Revision, settings: Settings) -> tuple[dict[str, str], list[str]]:
    """The variables that a template may have, and the names of the rest: secrets and places."""
    places = dict.fromkeys([*_PLACES, *map(mount_variable, revision.grants.mounts)], _UNKNOWN)
    seen = as_worker_sees_it(revision)
    gateway = dict.fromkeys(GATEWAY_SETTINGS if seen is not revision else (), _UNKNOWN)
    variables, secrets = agent_variables(seen.manifest, seen.secrets, settings, places, gateway)
    hidden = [_UNKNOWN, *filter(None, secrets)]
    shared = {name: it for name, it in variables.items() if not any(word in it for word in hidden)}
    return shared, sorted({*places, *variables} - {*shared, "VIRTUAL_ENV"})


def path_variables(environment: Environment) -> dict[str, str]:
    """What makes a worker, or a `setup`, find the environment's programs."""
    path = base_variables()["PATH"]
    if environment.path is None:
        return {"PATH": path}
    return {"PATH": f"{environment.path}/bin:{path}", "VIRTUAL_ENV": str(environment.path)}


def agent_variables(
    manifest: Manifest,
    secrets: Mapping[str, str],
    settings: Settings,
    places: Mapping[str, str],
    gateway: Mapping[str, str],
) -> tuple[dict[str, str], list[str]]:
    """The agent's own variables, and those of their values that must never be shown.

    `places` has the variables that name this worker's folders, for placeholders to use.
    `gateway` has those that lead it to the model gateway, if it uses that.
    """
    passed = _inherited(settings.pass_env)
    if gateway:
        passed |= dict.fromkeys(WITHHELD, "") | dict(gateway)
    available = passed | dict(secrets)
    if missing := [key for key in manifest.secrets if key not in available]:
        commands = "\n".join(
            f"  par-supervisor secret set {manifest.name} {key}" for key in missing
        )
        message = f"It needs the secret {', '.join(missing)}. Store each with:\n{commands}"
        raise StartFailed(message, "missing_secret")
    try:
        about = {"AGENT_NAME": manifest.name, "AGENT_MODE": manifest.mode, "PAR_MODE": "worker"}
        defaults = base_variables() | about | dict(places)
        own = fill_variables(manifest.environment, available, defaults=defaults)
    except PackageError as error:
        raise StartFailed(str(error), "missing_secret") from None
    declared = {key: available[key] for key in manifest.secrets}
    own |= declared | dict(secrets)

    model = _inherited(_TOOL_SETTINGS) if manifest.model else {}
    model |= _inherited((*MODEL_SETTINGS, *MODEL_KEYS)) if manifest.model is True else {}
    for keys, servers in _KEYS_FOR.items():
        if servers in own and own[servers] != model.get(servers):
            model.pop(keys, None)
    # A proxy's URL may hold a password; such a one must be asked for, with --pass-env.
    proxies = _inherited((*_PROXIES, *map(str.upper, _PROXIES)))
    variables = {name: url for name, url in proxies.items() if "@" not in url} | model | own
    if gateway and any(name.lower() in _PROXIES for name in variables):
        listed = variables.get("no_proxy") or variables.get("NO_PROXY")
        if listed != "*":  # No proxy could reach the gateway.
            variables["no_proxy"] = variables["NO_PROXY"] = f"{listed or ''},127.0.0.1".lstrip(",")
    variables |= gateway
    variables["PAR_LOG_FORMAT"] = settings.log_format

    keys_held = [key.strip() for name in _KEYS for key in variables.get(name, "").split(",")]
    return variables, [*secrets.values(), *declared.values(), *keys_held]
