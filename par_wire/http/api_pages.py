"""Swagger UI and ReDoc from this machine, so that no other site's script runs on an API page.

Their files are at /docs, with a query. So they take no path from an agent, and whoever may open
that page may load them.
"""

import asyncio
import html
import re
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from par_wire.errors import AgentError
from par_wire.http.asgi import Send

# Each file's query, and its type.
ASSETS = {
    b"swagger-ui.css": "text/css; charset=utf-8",
    b"swagger-ui-bundle.js": "text/javascript; charset=utf-8",
    b"redoc.standalone.js": "text/javascript; charset=utf-8",
}
_PAGE = """<!doctype html>
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<link rel="icon" href="data:,">
<link rel="stylesheet" href="?swagger-ui.css">
<div id="docs"></div>
<script src="?swagger-ui-bundle.js"></script>
<script>SwaggerUIBundle({{url: "openapi.json", dom_id: "#docs", deepLinking: true}})</script>
"""
_ON_CDN = re.compile(
    rb"https://cdn\.jsdelivr\.net/npm/swagger-ui-dist@[\d.]+/(?=swagger-ui(\.css|-bundle\.js)\b)"
)
_REDOC_ON_CDN = re.compile(rb"https://cdn\.jsdelivr\.net/npm/redoc@(2|next)/bundles/(?=redoc\.st)")
_REDOC_FONTS = re.compile(rb'<link href="https://fonts\.googleapis\.com/css\?family=Montserrat.*?>')
_REDOC_LOGO = b"https://cdn.redoc.ly/redoc/logo-mini.svg"
_FASTAPI_ICON = b"https://fastapi.tiangolo.com/img/favicon.png"


def docs_page(title: str) -> bytes:
    return _PAGE.format(title=html.escape(title)).encode()


def with_local_assets(page: bytes) -> bytes:
    """An app's own page, such as FastAPI's, with these files in place of a CDN's."""
    page = _REDOC_FONTS.sub(b"", _REDOC_ON_CDN.sub(b"docs?", page))
    return _ON_CDN.sub(b"?", page).replace(_FASTAPI_ICON, b"data:,")


async def load_asset(query: bytes) -> tuple[bytes, dict[str, str]]:
    """The file, and its headers."""
    body = await asyncio.to_thread(_read, query.decode())
    headers = {
        "content-type": ASSETS[query],
        "content-length": str(len(body)),
        "cache-control": "private, max-age=3600",
    }
    return body, headers


async def send_asset(send: Send, query: bytes) -> None:
    body, named = await load_asset(query)
    headers = [(name.encode(), value.encode()) for name, value in named.items()]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


@cache
def _read(name: str) -> bytes:
    """Found without an import, which would load FastAPI."""
    try:
        library = distribution("fastapi-offline")
    except PackageNotFoundError:  # A worker on another Python, asked on its own port.
        message = "This worker lacks the page's files. Open the page through PAR's own port."
        raise AgentError("not_found", message, 404) from None
    file = Path(str(library.locate_file("fastapi_offline/static")), name)
    return file.read_bytes().replace(_REDOC_LOGO, b"data:,")
