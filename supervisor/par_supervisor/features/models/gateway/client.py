"""Sends a request to an endpoint, with its key, over TLS and through a proxy where those apply."""

import asyncio
import base64
import os
import ssl
from functools import cache, lru_cache
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

from par_wire.http.upstream import Upstream
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamConnection, UpstreamRequest
from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import broken_off, silent, unreachable

_CONNECT_TIMEOUT = 10
# A new TLS connection costs several round trips, and providers keep an idle one for far longer.
_LONGEST_TLS_REST = 4.0
_MORE_BUNDLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


async def send(
    endpoint: Endpoint, path: str, headers: dict[str, str], body: bytes | None, silence: float
) -> UpstreamConnection:
    """Returns once the reply's head is in, and raises Failure. With no body, it is a GET."""
    path, _, query = path.partition("?")
    url = urlsplit(endpoint.address(path))
    query = "&".join(filter(None, (url.query, query)))
    target = quote(f"{url.path}?{query}".removesuffix("?"), safe="%/:=&?~+!$,;'@()*[]")
    # The endpoint's own version of the API gives way to the client's, but never its key.
    headers = {**endpoint.headers(), **headers, "accept-encoding": "identity"}
    if body is not None:
        headers |= {"content-type": "application/json", "content-length": str(len(body))}
    try:
        server = _server(url.scheme, url.netloc, endpoint.is_local)
        head = server.head("GET" if body is None else "POST", target, headers)
        return await server.send(UpstreamRequest(head + (body or b"")), silence)
    except (NotSent, ValueError) as error:
        raise unreachable(endpoint, error.__cause__ or error) from None
    except TimeoutError:
        raise silent(silence) from None
    except Broken:
        raise broken_off("connection lost") from None


class _Server(Upstream):
    def __init__(self, url: SplitResult, proxy: SplitResult | None) -> None:
        super().__init__(_port(url))
        self._url = url
        self._proxy = proxy
        if url.scheme == "https":
            self.longest_rest = self.shrink_after = _LONGEST_TLS_REST

    def head(self, method: str, target: str, headers: dict[str, str]) -> bytes:
        if self._proxy and self._url.scheme == "http":
            target, headers = f"http://{self._url.netloc}{target}", headers | _login(self._proxy)
        return _head(method, target, {"host": self._url.netloc, **headers})

    async def _connect(self) -> UpstreamConnection:
        loop, connection = asyncio.get_running_loop(), UpstreamConnection(self._keep)
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT):
                if not (self._proxy and self._url.scheme == "https"):
                    await _open(connection, self._proxy or self._url)
                    return connection
                tunnel = await self._tunnel(self._proxy)
                name = self._url.hostname
                secured = await loop.start_tls(tunnel, connection, _tls(), server_hostname=name)
        except (OSError, Broken) as error:
            raise NotSent from error
        assert secured is not None
        connection.connection_made(secured)
        return connection

    async def _tunnel(self, proxy: SplitResult) -> asyncio.Transport:
        to_proxy = UpstreamConnection(lambda _: None)
        await _open(to_proxy, proxy)
        try:
            where = self._url.netloc if self._url.port else f"{self._url.netloc}:443"
            head = _head("CONNECT", where, {"host": where, **_login(proxy)})
            to_proxy.begin(UpstreamRequest(head, expects_body=False), False, _CONNECT_TIMEOUT)
            while not to_proxy.status:
                await to_proxy.wait()
            if to_proxy.status != 200:
                raise ConnectionError(f"the proxy answered HTTP {to_proxy.status}")
        except BaseException:
            to_proxy.transport.abort()
            raise
        return to_proxy.transport


@lru_cache(maxsize=1024)
def _server(scheme: str, netloc: str, is_local: bool) -> _Server:
    proxies = {} if is_local or proxy_bypass(netloc) else getproxies_environment()
    given = proxies.get(scheme) or proxies.get("all")
    proxy = urlsplit(given if "://" in given else f"http://{given}") if given else None
    if proxy and proxy.scheme not in ("http", "https"):
        raise ValueError(f"PAR takes only an http or https proxy, and this is {proxy.scheme}")
    return _Server(urlsplit(f"{scheme}://{netloc}"), proxy)


async def _open(connection: UpstreamConnection, url: SplitResult) -> None:
    tls = _tls() if url.scheme == "https" else None
    loop = asyncio.get_running_loop()
    await loop.create_connection(lambda: connection, url.hostname or "", _port(url), ssl=tls)


def _port(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    return f"{method} {target} HTTP/1.1\r\n{lines}\r\n".encode("latin-1")


def _login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return {"proxy-authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


@cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()  # It reads SSL_CERT_FILE and SSL_CERT_DIR.
    for bundle in filter(None, map(os.environ.get, _MORE_BUNDLES)):
        context.load_verify_locations(bundle)
    return context
