"""The operator's package registries, as a build may know them: with no credential."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from apkg_tools.manifest.network import Host, parse_host

_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
)
_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_SETTINGS = (
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"),
    *("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_INDEX_STRATEGY"),
    *("UV_NATIVE_TLS", "UV_SYSTEM_CERTS", "UV_INSECURE_HOST"),
    *("COREPACK_NPM_REGISTRY", "YARN_NPM_REGISTRY_SERVER", "GOPROXY"),
    *(*_PROXIES, *map(str.upper, _PROXIES), *_CERTIFICATES),
)
# uv doesn't read pip's settings, and operators expect their index to be used.
_FROM_PIP = {"PIP_INDEX_URL": "UV_DEFAULT_INDEX", "PIP_EXTRA_INDEX_URL": "UV_INDEX"}
_NPM_KEY = re.compile(
    r"(@[^:]+:)?registry|(https-|no)?proxy|cafile|strict-ssl|replace-registry-host"
)
_PYPI_FILES = Host("files.pythonhosted.org")
_NPM_VARIABLE = "npm_config_"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@")


def registry_variables() -> dict[str, str]:
    """The supervisor's variables that choose an index, a proxy or certificates."""
    given = {name: os.environ[name] for name in _SETTINGS if name in os.environ}
    from_pip = {uv: given[pip] for pip, uv in _FROM_PIP.items() if pip in given}
    return {name: _URL_CREDENTIALS.sub("", value) for name, value in (from_pip | given).items()}


def hosts_of(urls: Iterable[str]) -> list[Host]:
    """The hosts that a download from these indexes connects to, a proxy included."""
    variables = registry_variables()
    proxies = [text for name, text in variables.items() if name.lower() in _PROXIES[:-1]]
    hosts = []
    for url in [*urls, *(text if "://" in text else f"http://{text}" for text in proxies)]:
        with contextlib.suppress(ValueError):  # A folder or a flag has no host.
            hosts.append(parse_host(urlsplit(url).netloc.rpartition("@")[2]))
    return [*hosts, _PYPI_FILES] if Host("pypi.org") in hosts else hosts


def npm_settings() -> dict[str, str]:
    """The same for npm, from its global file, then the user's, then `npm_config_*` variables."""
    variables = {
        name.lower().removeprefix(_NPM_VARIABLE).replace("_", "-"): value
        for name, value in os.environ.items()
        if name.lower().startswith(_NPM_VARIABLE)
    }
    prefix = Path(shutil.which("node") or "/usr/bin/node").resolve().parent.parent
    everyone = _read_npmrc(variables.get("globalconfig", f"{prefix}/etc/npmrc"))
    own = _read_npmrc(variables.get("userconfig", os.path.expanduser("~/.npmrc")))
    return {
        key: _URL_CREDENTIALS.sub("", value)
        for key, value in (everyone | own | variables).items()
        if _NPM_KEY.fullmatch(key)
    }


def certificate_files(variables: dict[str, str], npm: dict[str, str]) -> list[str]:
    """What a build must be able to read, for these settings to work."""
    return [path for path in (*map(variables.get, _CERTIFICATES), npm.get("cafile")) if path]


def _read_npmrc(path: str) -> dict[str, str]:
    try:
        lines = Path(path).read_text("utf-8-sig", "replace").splitlines()
    except OSError:
        return {}
    pairs = (line.partition("=") for line in lines)
    return {key.strip(): value.strip().strip("\"'") for key, _, value in pairs}
