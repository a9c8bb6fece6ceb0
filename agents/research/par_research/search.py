"""Turns a query into links, through SearXNG's JSON API or an MCP tool."""

import asyncio
import re
from collections.abc import Iterator
from functools import partial

import httpx2

from par_research.fetch import http_client
from par_research.settings import Settings
from par_worker import AgentError, Context
from par_worker.steps import in_step

_MOST_LINKS = 20
_LINK = re.compile(r"""https?://(?:[^\s<>"()]|\([^\s<>"()]*\))+""")
_NO_SEARCH = (
    "No search is set. For a SearXNG server, run `par-supervisor config set {agent} "
    "settings.search_url=URL`. For an MCP search tool, set settings.search_tool=NAME."
)


async def search(ctx: Context, settings: Settings, query: str) -> list[str]:
    """The links that the search gives, best first."""
    if settings.search_url:
        # The URL is not among the step's arguments, which callers can read: it may hold a password.
        links = await in_step(ctx, "search", partial(_ask_searxng, settings), query)
    elif settings.search_tool:
        result = await ctx.tools.call(settings.search_tool, {settings.search_argument: query})
        links = list(links_in(result))
    else:
        raise AgentError("search_not_configured", _NO_SEARCH.format(agent=ctx.agent.name), 503)
    return list(dict.fromkeys(link.partition("#")[0] for link in links))[:_MOST_LINKS]


async def _ask_searxng(settings: Settings, query: str) -> list[str]:
    url = httpx2.URL(str(settings.search_url))
    url = url.copy_with(path=url.path.rstrip("/").removesuffix("/search") + "/search")
    # To SearXNG, a word that starts with ! picks an engine or redirects to another site.
    words = re.sub(r"(?<!\S)!+(?=\w|\s|$)", "", query)
    try:
        async with asyncio.timeout(settings.fetch_timeout), http_client() as client:
            response = await client.get(url.copy_merge_params({"q": words, "format": "json"}))
    except (httpx2.HTTPError, TimeoutError) as error:
        problem = str(error) or "no answer in time"
        raise _failure(f"can't be reached ({problem}). Check settings.search_url.") from None
    if response.status_code == 403:
        raise _failure("answered HTTP 403. Add json to search.formats in its settings.yml.")
    if response.status_code == 429:
        raise _failure("answered HTTP 429. Let this machine past its limiter, or try later.")
    try:
        reply = response.json()
        links = [each["url"] for each in reply["results"] if isinstance(each.get("url"), str)]
        silent = [": ".join(each) for each in reply.get("unresponsive_engines", ())]
    except (ValueError, LookupError, TypeError, AttributeError):
        problem = f"answered HTTP {response.status_code}, without SearXNG's JSON"
        raise _failure(f"{problem}. Check settings.search_url.") from None
    if silent and not links:
        raise _failure(f"has no results, and these engines failed: {', '.join(silent)}.")
    return links


def _failure(problem: str) -> AgentError:
    return AgentError("search_failed", f"The search server {problem}", 502)


def links_in(result: object) -> Iterator[str]:
    """The links in a tool's result. Tools agree on no format, so it may be objects or prose."""
    if isinstance(result, str):
        yield from (link.rstrip(".,;") for link in _LINK.findall(result))
    elif isinstance(result, list):
        for item in result:
            yield from links_in(item)
    elif isinstance(result, dict):
        link = result.get("url") or result.get("link") or result.get("href")
        yield from [link] if isinstance(link, str) else links_in(list(result.values()))
