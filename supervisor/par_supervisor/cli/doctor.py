"""`par-supervisor doctor`: what this machine can enforce, and whether the store is whole."""

import platform
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from apkg_tools.command_line import examples
from apkg_tools.project.python import installed_versions
from par_supervisor.cli.output import print_json, print_table
from par_supervisor.cli.parameters import data_dir_option, json_option
from par_supervisor.core.data_folder import DataFolder, on_network_disk
from par_supervisor.core.errors import CannotServe, StoreDamaged
from par_supervisor.core.flags import FILE
from par_supervisor.store.checks import check_database, check_packages, has_store, read_only
from par_supervisor.store.secrets import KeyMissing, damage_in, read_secrets, stored_key_id
from par_supervisor.store.secrets_key import Keys
from par_supervisor.store.stamp import Stamp
from par_supervisor.system.limits.discovery import CONTROLLERS, usable_hierarchies
from par_supervisor.system.limits.process_stats import HAS_MARKS
from par_wire.errors import AgentError
from par_worker.sandbox import support
from par_worker.sandbox.features import DISABLE_VARIABLE, disabled_features

_CGROUP_FIX = (
    "Give PAR a cgroup of its own: Delegate=yes in its systemd unit, or"
    " `systemd-run --user --scope -p Delegate=yes par-supervisor serve`."
)
_WITHOUT_CGROUP = {
    "memory": "Enforced by a watchdog: a worker can pass its limit briefly before it is killed.",
    "cpu": "Enforced by a throttle, which stops and continues a worker that passes its share.",
    "processes": "Enforced by a watchdog, which kills a worker that has passed its limit.",
}


@dataclass(frozen=True)
class Finding:
    topic: str
    ok: bool
    detail: str
    fix: str = ""
    damaged: bool = False
    unreadable: bool = False

    @property
    def result(self) -> str:
        if self.unreadable:
            return "unreadable"
        return "ok" if self.ok else "damaged" if self.damaged else "limited"


@click.command(epilog=examples("par-supervisor doctor", "par-supervisor doctor --data-dir data"))
@data_dir_option("The data folder to check")
@click.option(
    "--secrets-key-file", envvar="PAR_SECRETS_KEY_FILE", type=FILE, help="As given to `serve`."
)
@json_option
def doctor(data_dir: Path, secrets_key_file: Path | None, as_json: bool) -> None:
    """Say what this machine can enforce, and check the store.

    Run it as the user who will serve. It changes nothing, and needs no supervisor. It exits with
    status 1 if the store or its secrets are damaged or can't be read.
    """
    try:
        findings = examine()
    except ValueError as error:  # A typo in PAR_DISABLE_KERNEL_FEATURES.
        raise click.UsageError(str(error)) from None
    findings.append(examine_pythons())
    findings.append(store := examine_store(data := DataFolder(data_dir)))
    if store.ok and has_store(data):
        findings.append(examine_secrets(data, secrets_key_file))
    if as_json:
        print_json({"findings": [asdict(finding) for finding in findings]})
    else:
        rows = [(found.topic, found.result, found.detail) for found in findings]
        print_table(["CHECK", "RESULT", "DETAIL"], rows)
        for fix in dict.fromkeys(found.fix for found in findings if found.fix and not found.ok):
            click.echo(f"\nTo improve on that: {fix}")
    if any(found.damaged or found.unreadable for found in findings):
        raise SystemExit(1)


def examine() -> list[Finding]:
    findings = []
    if disabled := disabled_features():
        detail = f"{DISABLE_VARIABLE} switches off: {', '.join(sorted(disabled))}."
        findings.append(Finding("settings", False, detail, f"Unset {DISABLE_VARIABLE}."))
    return [*findings, *_isolation(), *_limits()]


def examine_pythons() -> Finding:
    others = [version for version in installed_versions() if version != platform.python_version()]
    also = f"Agents can also use {', '.join(others)}." if others else "uv finds no other."
    return Finding("python", True, f"PAR runs on {platform.python_version()}. {also}")


def examine_store(data: DataFolder) -> Finding:
    """The full check, whether or not a supervisor is serving from the folder."""
    if on_network_disk(data.root) and data.is_locked():
        detail = f"Not checked: on a network disk, only the supervisor can read {data.database}."
        return Finding("store", False, detail, "Run `par-supervisor backup`, which checks it.")
    try:
        if not has_store(data):
            return Finding("store", True, f"There is no store in {data.root} yet.")
        expected = Stamp.of_folder(data)
        with read_only(data.database) as db:
            check_database(db, expected)
            warnings = check_packages(db, data)
    except StoreDamaged as error:
        detail = f"The store in {data.root} is damaged: {error.cause}."
        return Finding("store", False, detail, error.advice, damaged=True)
    except (AgentError, CannotServe) as error:
        return Finding("store", False, f"{data.root} was not checked. {error}", unreadable=True)
    if warnings:
        return Finding("store", False, " ".join(warnings), "Deploy it again if you need it.")
    return Finding("store", True, f"The database and packages in {data.root} are whole.")


def examine_secrets(data: DataFolder, key_file: Path | None) -> Finding:
    try:
        keys = Keys.read(data, key_file)
        with read_only(data.database) as db:
            stored, key_id = read_secrets(db, data, keys), stored_key_id(db)
    except KeyMissing as error:
        if data.is_locked() and not keys.given:
            detail = "Not checked: the supervisor has their key, and this command doesn't."
            return Finding("secrets", False, detail, "Give doctor the key that `serve` was given.")
        return Finding("secrets", False, error.cause, error.advice, unreadable=True)
    except (AgentError, CannotServe) as error:
        return Finding("secrets", False, str(error), unreadable=True)
    if damage := damage_in(stored):
        return Finding("secrets", False, "; ".join(damage), damaged=True)
    if not stored:
        return Finding("secrets", True, "No secret is stored.")
    if (key := keys.find(key_id)) is None:
        return Finding("secrets", False, "They are not encrypted yet.", "Start the supervisor.")
    return Finding("secrets", True, f"They are encrypted, with the key in {key.source}.")


def _isolation() -> list[Finding]:
    kernel = support()
    if not kernel.missing:
        detail = f"Workers are confined by Landlock (ABI {kernel.landlock_abi}) and seccomp."
        return [Finding("isolation", True, detail)]
    if kernel.landlock_abi and kernel.seccomp:
        fix = "Run a newer kernel, or host only agents that you trust this far."
    else:
        fix = (
            "Run on x86_64 or aarch64 Linux with seccomp, and with landlock listed in"
            " /sys/kernel/security/lsm. A container's seccomp profile must allow both."
        )
    return [Finding("isolation", False, sentence, fix) for sentence in kernel.missing]


def _limits() -> list[Finding]:
    versions = {name: h.version for h in usable_hierarchies() for name in h.controllers}
    fix = _CGROUP_FIX if HAS_MARKS else "Run on Linux for limits that the kernel enforces."
    return [
        Finding(limit, True, f"Enforced by the kernel, through cgroup v{versions[controller]}.")
        if controller in versions
        else Finding(limit, False, _WITHOUT_CGROUP[limit], fix)
        for limit, controller in CONTROLLERS.items()
    ]
