"""`apkg adopt` on small projects. tests/project/test_adopted.py runs real ones."""

import codecs
import json
import textwrap

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.adopt.proposal import Proposal
from apkg_tools.cli import main
from apkg_tools.package.source import check_source
from apkg_tools.reader import read_manifest

FASTAPI = "from fastapi import FastAPI\napp = FastAPI()\n"
FLASK = "import flask\napp = flask.Flask(__name__)\n"
GRADIO = "import gradio as gr\nwith gr.Blocks() as page:\n    pass\n"
AGENTCORE = "from bedrock_agentcore.runtime import BedrockAgentCoreApp as App\napp = App()\n"
MCP = "from mcp.server.fastmcp import FastMCP\nmcp = FastMCP('x')\n"
BUILT = '[build-system]\nrequires = ["hatchling"]\n'
GUNICORN = ["gunicorn", "--bind", "127.0.0.1:$PORT", "--threads", "16"]


def package(**keys):
    return {"package.json": json.dumps(keys)}


def langgraph(**keys):
    return {"langgraph.json": json.dumps({"graphs": {"a": "./a.py:graph"}} | keys), "a.py": ""}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "My Project"


@pytest.fixture
def adopt(folder):
    def adopt(files, *flags, status=0):
        folder.mkdir(exist_ok=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        result = CliRunner().invoke(main, ["adopt", str(folder), *flags], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return " ".join(result.output.split())

    return adopt


def written(folder):
    return yaml.safe_load((folder / "agent.yaml").read_text())


CASES = {
    "fastapi": (
        {"main.py": FASTAPI, "tests/app.py": FASTAPI, "requirements.txt": "fastapi"},
        {"name": "my-project", "app": "main:app", "workdir": "package", "dependencies": None},
    ),
    "nothing listed": ({"main.py": FASTAPI}, {"dependencies": ["fastapi"]}),
    "syntax of a later Python": (
        {
            "main.py": "type Id = int\n@cache\ndef first[T](a: T):\n  pass\n" + FASTAPI,
            ".python-version": "3.13",
        },
        {"app": "main:app"},
    ),
    "factory in src": (
        {
            "src/shop/__init__.py": "",
            "src/shop/web.py": "import fastapi\ndef make(debug=False):\n return fastapi.FastAPI()",
        },
        {"app": "shop.web:make"},
    ),
    "folder that is a package": ({"app/main.py": FASTAPI}, {"app": "app.main:app"}),
    "folder that is a root": (
        {"back/main.py": "import db\n" + FASTAPI, "back/db.py": ""},
        {"command": ["uvicorn", "main:app", "--app-dir", "back", "--port", "$PORT"]},
    ),
    "named in pyproject": (
        {
            "main.py": FASTAPI,
            "two.py": FASTAPI,
            "pyproject.toml": '[tool.fastapi]\nentrypoint = "two:app"',
        },
        {"app": "two:app"},
    ),
    "member of a workspace": (
        {
            "pyproject.toml": '[project]\nname = "all"\ndependencies = ["api"]\n[tool.uv]\n'
            'workspace.members = ["api"]\nsources.api.workspace = true',
            "api/pyproject.toml": '[project]\nname = "api"\n' + BUILT,
            "api/src/api/__init__.py": FASTAPI,
        },
        {"app": "api:app"},
    ),
    "server in a dependency group": (
        {"app.py": FLASK, "pyproject.toml": '[dependency-groups]\nrun = ["gunicorn<24"]'},
        {"dependencies": ["gunicorn<24"]},
    ),
    "gradio in fastapi": ({"main.py": GRADIO + FASTAPI}, {"app": "main:app"}),
    "flask": (
        {
            "app.py": FLASK
            + "@app.route('/a/b', methods=['POST'])\n@app.post('/c/<id>')\n@app.route('/d')\n"
            + "def view(): ...",
            "requirements.txt": "Flask",
        },
        {
            "command": [*GUNICORN, "app:app"],
            "dependencies": ["gunicorn"],
            "exports": [{"name": "a_b", "path": "/a/b"}],
        },
    ),
    "flask factory": (
        {
            "blog/__init__.py": "from flask import Flask\ndef create_app():\n return Flask('a')",
            "requirements.txt": "flask\nGunicorn==23.0.0  # serves it",
        },
        {"command": [*GUNICORN, "blog:create_app()"], "dependencies": None},
    ),
    "gradio": (
        {"app.py": GRADIO + "page.queue().launch()", "requirements.txt": "regex"},
        {
            "command": ["env", "GRADIO_SERVER_PORT=$PORT", "python", "app.py"],
            "dependencies": ["gradio"],
        },
    ),
    "gradio's own port": (
        {"app.py": GRADIO + "PORT = 7861\npage.launch(server_port=PORT)"},
        {"command": ["python", "app.py"], "port": 7861},
    ),
    "agentcore": ({"a.py": AGENTCORE + "app.run(9000)"}, {"port": 9000, "health": "/ping"}),
    "agentcore, not run": (
        {"a.py": AGENTCORE},
        {"command": ["python", "-c", "from a import app; app.run()"], "port": 8080},
    ),
    "mcp": ({"server.py": MCP + "mcp.run()"}, {"mcp_server": ["python", "server.py"]}),
    "mcp over http": (
        {"server.py": MCP + "mcp.run(transport='sse')"},
        {"mcp_server": ["python", "-c", "from server import mcp; mcp.run()"]},
    ),
    "mcp script": (
        {
            "src/w/__init__.py": "",
            "src/w/server.py": "from mcp.server import Server\nasync def go():\n s = Server('w')",
            "pyproject.toml": '[project]\nname = "W.x"\nversion = "2.0"\n'
            'scripts = {weather = "w:main"}\n' + BUILT,
        },
        {"name": "w-x", "version": "2.0", "mcp_server": ["weather"]},
    ),
    "langgraph": (
        langgraph(dependencies=[".", "regex", "./inner"], python_version="3.11")
        | {"inner/requirements.txt": "httpx>=0.20\n", "main.py": FASTAPI},
        {"python": "3.11", "dependencies": ["regex", "httpx>=0.20", "langgraph-cli[inmem]"]},
    ),
    "node": (
        package(name="@a/b", scripts={"start": "tsx a.ts"}, dependencies={"tsx": "4"})
        | {"package-lock.json": "{}", "a.ts": "app.listen(process.env.PORT ?? 80)"},
        {"name": "b", "setup": "npm ci", "command": ["tsx", "a.ts"], "port": None},
    ),
    "node, ignored lock": (
        package(scripts={"start": "A=1 node a", "build": "tsc"})
        | {"package-lock.json": "{}", ".gitignore": "*-lock.json", "a.js": "const port = 3000"},
        {
            "setup": "npm install && npm run build",
            "command": ["npm", "start", "--silent"],
            "port": 3000,
        },
    ),
    "node, no dependency": (
        package() | {"server.js": "", "tools/app.py": FASTAPI},
        {"setup": None, "command": ["node", "server.js"]},
    ),
    "node mcp": (
        package(
            bin={"x": "dist/x.js"},
            scripts={"build": "tsc"},
            dependencies={"@modelcontextprotocol/sdk": "1"},
            packageManager="pnpm@9.1.0+sha512.ab",
        )
        | {"pnpm-lock.yaml": "", "x.ts": "new StdioServerTransport()"},
        {
            "setup": "npx --yes pnpm@9.1.0 install --frozen-lockfile && npm run build",
            "mcp_server": ["node", "dist/x.js"],
        },
    ),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_it_writes_a_valid_manifest(adopt, folder, files, expected):
    adopt(files)
    assert {key: written(folder).get(key) for key in expected} == expected
    assert [text for text in check_source(folder).warnings if "lacks Python" not in text] == []


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "Can't tell how to run"),
        ({"a.py": "app = FastAPI()", "b.py": "def"}, "can't parse b.py"),
        ({"main.py": FASTAPI, "app.py": FLASK}, "app.py (a Flask app), main.py (a FastAPI app)"),
        ({"a/main.py": FASTAPI, "a/requirements.txt": ""}, "holds one: a."),
        ({"a.py": "import fastapi\ndef make(x):\n return fastapi.FastAPI()"}, "not under a name"),
        (package(main="gone.js"), "no `start` script"),
        ({"package.json": '{\n"a": 1,}'}, "package.json:2: not valid JSON"),
        ({"package.json": "[" * 100_000}, "should be a JSON object"),
        ({"main.py": FASTAPI, "pyproject.toml": "[project"}, "pyproject.toml: not valid TOML"),
        (langgraph(graphs=[]), 'no "graphs"'),
        (langgraph(graphs={"a": {"path": "a.ts:g"}}), "graphs are JavaScript"),
        (langgraph(dependencies=["../shared"]), "outside the project"),
    ],
)
def test_it_says_when_it_cannot_tell(adopt, folder, files, said):
    assert said in adopt(files, status=1)
    assert not (folder / "agent.yaml").exists()


def test_entry_chooses(adopt, folder):
    assert "has no c.py" in adopt({"a.py": FASTAPI, "b.py": FASTAPI}, "--entry", "c.py", status=1)
    adopt({}, "--entry", "./b.py")
    assert written(folder)["app"] == "b:app"


def test_it_tells_findings_from_guesses_and_runs_nothing(adopt, folder):
    code = f"open({str(folder / 'ran')!r}, 'w')\nimport bs4\n{FASTAPI}"
    said = adopt({"main.py": code, "setup.py": code, "conftest.py": code})
    found, guessed = said.split("Guessed")
    assert "main.py makes a FastAPI app, `app`" in found
    assert "It needs fastapi" in guessed and "also imports bs4" in guessed
    assert "# Guessed: It needs fastapi" in (folder / "agent.yaml").read_text()
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("name", ["agent.yaml", "Agent.yml"])
def test_it_overwrites_nothing(adopt, folder, name):
    assert f"has {name} already" in adopt({"main.py": FASTAPI, name: "mine"}, status=1)
    assert (folder / name).read_text() == "mine" and len(list(folder.iterdir())) == 2


def test_no_value_of_dotenv_is_copied(adopt, folder):
    said = adopt({"main.py": FASTAPI, ".env": "API_KEY=hush\nDB=pg://a:hush@b\nNO_TOKEN=\n"})
    assert written(folder)["secrets"] == ["API_KEY"]
    assert "secret set my-project API_KEY" in said and "Put DB under" in said
    assert "hush" not in said + (folder / "agent.yaml").read_text()


def test_a_front_end_s_node_modules_are_not_packed(adopt, folder):
    adopt({"main.py": FASTAPI, "web/node_modules/a/main.py": FASTAPI})
    assert not [file for file in check_source(folder).files if "node_modules" in file.name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_are_read_as_windows_saves_them(adopt, folder, encoding):
    text = textwrap.dedent("""{
        "description": "Caf\u00e9: \\u001b[2J #1", "scripts": {"start": "node a.js"}
    }""")
    adopt({"package.json": text.replace("\n", "\r\n").encode(encoding), "a.js": codecs.BOM_UTF8})
    assert read_manifest(folder).manifest.description == "Café: [2J #1"


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1))
def test_any_text_stays_text_in_the_manifest(tmp_path_factory, text):
    keys = {"name": "a", "version": "1", "description": f"a{text}a", "command": ["a", text]}
    folder = tmp_path_factory.mktemp("text")
    (folder / "agent.yaml").write_text(Proposal(keys, guessed=[text]).as_yaml())
    manifest = read_manifest(folder).manifest
    assert (manifest.description, manifest.command) == (f"a{text}a", ["a", text])


@pytest.mark.parametrize(("library", "is_told"), [("OpenAI>=1", True), ("httpx", False)])
def test_a_project_with_a_models_sdk_is_told_of_the_gateway(adopt, folder, library, is_told):
    printed = adopt({"main.py": FASTAPI, "requirements.txt": f"fastapi\n{library}\n"})
    assert ("It uses openai. Add `model: gateway`" in printed) == is_told
    assert "model" not in written(folder)


@pytest.mark.parametrize(
    ("source", "serving", "named", "printed"),
    [
        (FASTAPI, None, "", "curl http://127.0.0.1:8000/agents/my-project/openapi.json"),
        (FASTAPI, "http://127.0.0.1:9100", "", "curl http://127.0.0.1:9100/agents/my-project/"),
        (FASTAPI, "http://127.0.0.1:9100", "https://par.test/", "curl https://par.test/agents/"),
        (GRADIO, "http://127.0.0.1:9100", "", "browser: http://my-project.localhost:9100/"),
        (GRADIO, None, "https://par.test", "browser: https://par.test/agents/my-project/"),
    ],
)
def test_the_first_call_goes_to_the_supervisor_in_use(
    adopt, tmp_path, monkeypatch, source, serving, named, printed
):
    monkeypatch.setenv("PAR_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("PAR_URL", named)
    if serving:
        (tmp_path / "endpoint.json").write_text(json.dumps({"format": 1, "url": serving}))
    assert printed in adopt({"app.py": source})
