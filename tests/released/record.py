"""Records what a release stores and offers, in a folder of its own beside this file.

At the release's commit: .venv/bin/python -m tests.released.record NAME
Never record a folder again, or edit one: it stands for what that release's users have.
"""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.released import shipped
from tests.released.surface import documented, surface
from tests.support import runs
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import BIN, Supervisor, write_agent

NOTES = """
name: notes
version: {version}
secrets: [NOTES_KEY]
settings: {{style: brief}}
exports:
  - {{name: version, handler: "main:version"}}
  - {{name: add, handler: "main:add"}}
  - {{name: count, handler: "main:count"}}
  - {{name: refuse, handler: "main:refuse"}}
schedules: [{{cron: "0 3 1 1 *", timezone: Europe/Paris, export: version}}]
"""
NOTES_CODE = """
import os
from par_worker import AgentError, Context

def version(ctx: Context) -> dict:
    key, style = os.environ["NOTES_KEY"], ctx.settings["style"]
    return {"version": ctx.agent.version, "style": style, "key": key}

def add(text: str, ctx: Context) -> list[str]:
    ctx.state["notes"] = [*ctx.state.get("notes", []), text]
    with open(ctx.workspace / "notes.txt", "a", encoding="utf-8") as file:
        file.write(text + "\\n")
    return ctx.state["notes"]

def count(to: int):
    yield from range(1, to + 1)

def refuse():
    raise AgentError("no_luck", "Not today.", 409, {"why": 1})
"""
TALLY = "name: tally\nversion: 1.0.0\nworkflow: workflow.yaml\n"
TALLY_STEPS = """
steps:
  - {id: add, set: {total: "{{ state.total | default(0) + input.n }}"}}
  - {id: report, write: reports/total.txt, input: "Total: {{ state.total }}"}
"""
PLURAL = """
name: plural
version: 1.0.0
dependencies: [inflection<0.6]
exports: [{name: of, handler: "main:of"}]
"""
PLURAL_CODE = "import inflection\ndef of(word: str): return inflection.pluralize(word)\n"
SECRET = "a-sample-and-no-secret"
SECRETS_KEY = "a-sample-key-of-secrets-and-no-secret"  # The data folder and its backup carry it.
NOTE = "Zoë's <b>first</b> note"
FIRST_RUN = {"agent": "notes", "export": "add", "input": {"text": NOTE}, "key": "first"}


def record(sup, model, folder):
    """Everything goes through the commands and the API, as a user's would."""
    sup.data_dir.mkdir()
    (sup.data_dir / "admin-token").write_text("par_a-sample-admin-token-and-no-secret\n")
    (sup.data_dir / "secrets.key").write_text(f"{SECRETS_KEY}\n")
    with sup:
        _deploy(sup, folder)
        token = sup.create_token("reader", ["notes"])
        task = _use(sup, token)
        made = runs.listed(sup)
        events = {run["id"]: runs.events(sup, run["id"]) for run in made if run["finished_at"]}
        facts = {"admin_token": sup.token, "token": token, "runs": made, "events": events}
        facts |= {"task": task, "digest": sup.status("notes")["digest"]}
        facts["plural"] = sup.result("plural", "of", {"word": "mouse"})
        facts["shipped"] = shipped.use(sup, model)
        (folder / "stored.json").write_text(json.dumps(facts, indent=1) + "\n")
        (folder / "surface.txt").write_text("\n".join(documented(surface(sup, "notes"))) + "\n")
        sup.cli("backup", folder / "backup.tar.gz").check_returncode()
    with tarfile.open(folder / "data.tar.gz", "w:gz") as archive:
        archive.add(sup.data_dir, "data", filter=_portable)
    for name, key in (("data", "data/secrets.key"), ("backup", "secrets.key")):
        with tarfile.open(folder / f"{name}.tar.gz") as archive:
            assert archive.extractfile(key).read().decode().strip() == SECRETS_KEY


def _deploy(sup, folder):
    def apkg(*arguments):
        subprocess.run([BIN / "apkg", *arguments], cwd=sup.folder, check=True)

    sup.cli("secret", "set", "notes", "NOTES_KEY", input=SECRET).check_returncode()
    apkg("keygen", "signer")
    shutil.copy(sup.folder / "signer.pub", folder)
    sup.deploy(write_agent(sup.folder / "notes", NOTES.format(version="1.0.0"), NOTES_CODE))
    write_agent(sup.folder / "notes", NOTES.format(version="2.0.0"))
    apkg("build", "notes", "--sign", "signer.key", "-o", folder)
    sup.deploy(folder / "notes-2.0.0.apkg")
    sup.configure("notes", {"settings.style": "long", "resources.memory": "300MB"})
    sup.deploy(write_agent(sup.folder / "tally", TALLY, files={"workflow.yaml": TALLY_STEPS}))
    sup.deploy(write_agent(sup.folder / "plural", PLURAL, PLURAL_CODE))


def _use(sup, token):
    """Leaves runs that succeeded, failed, were interrupted half way, and wait. Returns a task."""
    runs.ended(sup, runs.start(sup, token=token, **FIRST_RUN))
    runs.ended(sup, runs.start(sup, "notes", "count", {"to": 3}, metadata={"mine": [1]}))
    runs.ended(sup, runs.start(sup, "notes", "refuse"))
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"data": {}}]}
    sent = sup.http.post(
        "/agents/notes/a2a/message:send", json={"message": message}, headers={"a2a-version": "1.0"}
    )
    halfway = runs.start(sup, "tally", "run", {"n": 2}, step=True)
    runs.reaches(sup, halfway, "paused")
    runs.act(sup, halfway, "resume")
    assert runs.reaches(sup, halfway, "paused")["pause"]["step"] == "report"
    sup.act("tally", "stop")
    runs.reaches(sup, halfway, "interrupted")
    runs.start(sup, "tally", "run", {"n": 40})
    return sent.raise_for_status().json()["task"]


def _portable(member):
    """Bytecode, environments and downloads name the folders they were made in, and are rebuilt."""
    if re.search(r"__pycache__|^data/cache|^data/environments/(?!resolved)", member.name):
        return None
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    destination = Path(__file__).with_name(sys.argv[1]).absolute()
    destination.mkdir()
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as scripted:
        supervisor = Supervisor(scratch, env=scripted.env, bundled=",".join(shipped.NAMES))
        record(supervisor, scripted, destination)
