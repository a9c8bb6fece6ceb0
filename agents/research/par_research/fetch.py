"""Downloads a page within limits of size and time, from an address that is allowed."""

import asyncio
import socket
from contextlib import aclosing
from functools import cache
from typing import NamedTuple

import httpx2

from par_research.addresses import may_connect
from par_research.settings import Settings

_MOST_REDIRECTS = 5
_CONNECT_TIMEOUT = 5  # For each address, so that a silent one leaves time for the next.
_tls_context = cache(httpx2.create_ssl_context)


class Unreadable(Exception):
    """Why a page can't be used."""


class Download(NamedTuple):
    url: str  # After any redirects.
    content_type: str
    body: bytes
    is_whole: bool


def http_client() -> httpx2.AsyncClient:
    """A client that follows no redirect and uses no proxy, which would hide the address."""
    return httpx2.AsyncClient(
        verify=_tls_context(),
        trust_env=False,
        timeout=httpx2.Timeout(None, connect=_CONNECT_TIMEOUT),
        headers={"user-agent": "par-research/1.0"},
    )


async def download(link: str, settings: Settings) -> Download:
    try:
        async with asyncio.timeout(settings.fetch_timeout):
            url = httpx2.URL(link)
            for _ in range(_MOST_REDIRECTS + 1):
                async with (
                    http_client() as client,
                    aclosing(await _get(client, url, settings)) as r,
                ):
                    if not r.has_redirect_location:
                        return await _read(url, r, settings.page_bytes)
                    url = url.join(r.headers["location"])
    except TimeoutError:
        raise Unreadable(f"It took over {settings.fetch_timeout:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, OverflowError) as error:
        raise Unreadable(f"It can't be fetched: {str(error) or type(error).__name__}") from None
    raise Unreadable(f"It redirects more than {_MOST_REDIRECTS} times.")


async def _get(client: httpx2.AsyncClient, url: httpx2.URL, settings: Settings) -> httpx2.Response:
    """Connects to the very address that was checked, since a second lookup could give another."""
    *others, last = await _allowed_addresses(url, settings)

    async def get_from(address: str) -> httpx2.Response:
        request = client.build_request(
            "GET",
            url.copy_with(host=address),
            headers={"host": url.netloc.decode()},
            extensions={"sni_hostname": url.raw_host.decode()},  # The certificate must match it.
        )
        return await client.send(request, stream=True)

    for address in others:
        try:
            return await get_from(address)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            continue
    return await get_from(last)


async def _allowed_addresses(url: httpx2.URL, settings: Settings) -> list[str]:
    if url.scheme not in ("http", "https") or not url.host:
        raise Unreadable("It is not an http or https URL.")
    host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    addresses = [str(entry[4][0]) for entry in found]
    allowed = [each for each in addresses if may_connect(host, each, port, settings.allow_private)]
    if not allowed:
        entry = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        raise Unreadable(f"{entry} is a private address, and is not in settings.allow_private.")
    return allowed


async def _read(url: httpx2.URL, response: httpx2.Response, limit: int) -> Download:
    if not response.is_success:
        raise Unreadable(f"It answered HTTP {response.status_code}.")
    body = bytearray()
    async for chunk in response.aiter_bytes():  # Decompressed, a piece at a time.
        body += chunk
        if len(body) > limit:
            break
    content_type = response.headers.get("content-type", "")
    return Download(str(url), content_type, bytes(body[:limit]), len(body) <= limit)
