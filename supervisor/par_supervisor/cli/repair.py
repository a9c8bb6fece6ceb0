"""`par-supervisor repair`: a fix for the agent behind a failed run."""

import shutil
import sys
import tempfile
from pathlib import Path

import click

from apkg_tools.command_line import examples
from apkg_tools.layout import MANIFEST_FILE, SIGNATURE_FILE
from apkg_tools.package.archive import file_digest, unpack
from par_supervisor.cli.approval import allow_access_option, confirmed
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.folder import SentFolder, check_writable
from par_supervisor.cli.manifest_edits import next_version, with_version
from par_supervisor.cli.output import harmless, say
from par_supervisor.cli.parameters import run_argument, with_client
from par_supervisor.cli.status import summary
from par_supervisor.cli.trial import Json, Trial, deploy_changed, error_report, find_trace
from par_wire.errors import AgentError

_ATTEMPTS = 3
_LARGEST_SENT = 10 * 2**20
_NOT_FOR_A_TRIAL = ("anonymous", "public", "cors", "replicas", "idle_timeout")


@click.command(
    epilog=examples(
        "par-supervisor runs list --state failed", "par-supervisor repair RUN_ID -o fixed"
    )
)
@run_argument
@click.option("-y", "--yes", is_flag=True, help="Deploy the fix without asking.")
@allow_access_option
@click.option("--with-secrets", is_flag=True, help="Let the check use the agent's secrets.")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="Save the fixed agent in a new folder."
)
@with_client
def repair(
    client: Client,
    run_id: str,
    yes: bool,
    allow_access: bool,
    with_secrets: bool,
    output: Path | None,
) -> None:
    """Propose a fix for a failed run, and offer to deploy it.

    The fix is checked first: the export is called again on that run's input, in a temporary
    deployment with an empty workspace.
    """
    if output:
        if output.exists():
            raise click.UsageError(f"{output} exists. Give -o a new folder.")
        check_writable(output)
    run = client.json("GET", f"/v1/runs/{segment(run_id)}")
    if run["state"] != "failed":
        raise click.ClickException(
            f"That run has not failed: its state is {run['state']}. "
            "Pick one from: par-supervisor runs list --state failed"
        )
    name = run["agent"]
    status = client.json("GET", f"/v1/agents/{name}")
    with tempfile.TemporaryDirectory() as scratch:
        folder, digest = _download(client, name, Path(scratch))
        trial = _trial_of(client, run, folder, with_secrets)
        sent = SentFolder(folder).files()
        files = {path: it for path, it in sent.items() if len(str(it)) <= _LARGEST_SENT}
        failure = _failure_of(run, trial, status)
        verdict, outcome = trial.review(files, failure, _ATTEMPTS, allow_access)
        if verdict["verdict"] != "passed":
            raise click.ClickException(
                f"There is no fix to offer. {name} is unchanged. Mend what is named above."
            )
        # On a terminal, the diff of a lone fix has just been shown with its diagnosis.
        if not (sys.stdout.isatty() and verdict["diff"] in [e["diff"] for e in verdict["errors"]]):
            say(verdict["diff"], nl=False)
        unrun = (
            "It passes the checks and starts. Its tools may have side effects, so it was not run."
        )
        say("With this fix, the run's input succeeds." if outcome["was_run"] else unrun, err=True)
        version = next_version(status["version"])
        manifest = with_version(trial.manifest_text(verdict["changes"]), version)
        changes = verdict["changes"] | {MANIFEST_FILE: manifest}
        if output:
            _save(folder, changes, output)
        if not (yes or confirmed(f"Deploy it as {name} {version}?")):
            say(f"Not deployed. {name} is unchanged.", err=True)
            return
        if client.json("GET", f"/v1/agents/{name}")["digest"] != digest:
            raise click.ClickException(f"{name} was redeployed meanwhile. Run `repair` again.")
        say(summary(deploy_changed(client, folder, changes)), err=True)
    say(f"Undo it:  par-supervisor rollback {name}", err=True)


def _download(client: Client, name: str, scratch: Path) -> tuple[Path, str]:
    package, folder = scratch / "package.apkg", scratch / "agent"
    with client.open("GET", f"/v1/agents/{name}/package") as reply, package.open("wb") as file:
        shutil.copyfileobj(reply, file)
    unpack(package, folder)
    return folder, file_digest(package)


def _trial_of(client: Client, run: Json, folder: Path, with_secrets: bool) -> Trial:
    name = run["agent"]
    if client.json("GET", f"/v1/agents/{name}/secrets")["secrets"] and not with_secrets:
        raise click.ClickException(
            f"{name} has secrets, and checking a fix runs code that you have not read yet. "
            "To let that code use them, add --with-secrets."
        )
    overrides = client.json("GET", f"/v1/agents/{name}/config")["overrides"]
    return Trial(
        client,
        folder,
        run["export"],
        [{"input": client.json("GET", f"/v1/runs/{run['id']}/input")}],
        {key: value for key, value in overrides.items() if key not in _NOT_FOR_A_TRIAL},
        secrets_of=name if with_secrets else None,
    )


def _failure_of(run: Json, trial: Trial, status: Json) -> Json:
    """Reproduce the failure in a trial. Otherwise a fix that passes there would prove nothing."""
    stored = run["error"]
    error = AgentError(stored["code"], stored["message"], stored["status"], stored["details"])
    say(f"{run['agent']} {run['export']} failed: {error.message}", err=True)
    is_current = run["version"] == status["version"]
    trace = find_trace(trial.client, run["agent"], run["id"], error) if is_current else ""
    if trial.uses_tools({}):
        return {"error": error_report(error, trace)}
    say(f"Running {status['version']} on that input, as a temporary deployment", err=True)
    again = trial.run({})["error"]
    if again is None or _kind(again) != _kind(stored):
        found = f"fails in another way: {again['message']}" if again else "succeeds."
        raise click.ClickException(
            harmless(
                "The failure did not recur, so no fix could be checked. With an empty workspace, "
                f"{status['version']} {found}\n"
                f"To try the run itself again: par-supervisor runs resume {run['id']}"
            )
        )
    return {"error": again | {"trace": again["trace"] or trace}}


def _kind(error: Json) -> tuple[str, str]:
    return error["code"], error["message"].partition(":")[0]


def _save(folder: Path, changes: dict[str, str], output: Path) -> None:
    shutil.copytree(folder, output, ignore=shutil.ignore_patterns(SIGNATURE_FILE))
    for name in changes.keys() & SentFolder(folder).files().keys():
        (output / name).write_bytes(changes[name].encode())
    say(f"Saved in {output}", err=True)
