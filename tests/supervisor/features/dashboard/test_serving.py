"""The dashboard's files and headers, with no browser."""

import re
from urllib.parse import urljoin

import httpx
import pytest
from fastapi import FastAPI

from par_supervisor.features.dashboard.feature import router


@pytest.fixture
async def http():
    app = FastAPI()
    app.include_router(router)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://par") as http:
        yield http


async def test_all_that_the_page_loads_is_served_from_here(http):
    page = (await http.get("/")).text
    wanted = re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page)
    for path in wanted:
        assert path.startswith("dashboard/")
        reply = await http.get(path)
        assert reply.status_code == 200, path
        imports = {urljoin(path, name) for name in re.findall(r'from "([^"]+)";', reply.text)}
        wanted += imports - set(wanted)
    assert "dashboard/parts/output.js" in wanted


async def test_only_the_pages_own_scripts_may_run(http):
    first, second = await http.get("/"), await http.get("/")
    policy = first.headers["content-security-policy"]
    [nonce] = re.findall(r"script-src 'nonce-([\w-]{20,})';", policy)
    assert f'<script type="module" nonce="{nonce}"' in first.text
    assert nonce not in second.text
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize("name", ["index.html", "missing.js", "..%2Ffeature.py", "lib", "%00.js"])
async def test_nothing_else_is_served(http, name):
    assert (await http.get(f"/dashboard/{name}")).status_code == 404
