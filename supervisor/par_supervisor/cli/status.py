"""`par-supervisor status`: an agent's status, for people to read."""

from typing import Any

import click

from apkg_tools.command_line import examples
from apkg_tools.manifest.network import describe_network
from apkg_tools.parsing.units import format_size
from par_supervisor.cli.client import Client, segment
from par_supervisor.cli.output import (
    indented,
    local_time,
    print_facts,
    print_json,
    print_table,
    say,
)
from par_supervisor.cli.parameters import json_option, optional_agent_argument, with_client

Status = dict[str, Any]
_MOST_LISTED = 20
_MODEL_ACCESS = {
    "gateway": "through the gateway, with no real key",
    True: "gets the model settings and keys",
    False: "no access",
}


@click.command(epilog=examples("par-supervisor status", "par-supervisor status my-agent"))
@optional_agent_argument(help="One agent, with its workers, limits and last failure.")
@json_option
@with_client
def status(client: Client, name: str | None, as_json: bool) -> None:
    """Show all agents, or one in full."""
    found = client.json("GET", f"/v1/agents/{segment(name)}" if name else "/v1/agents")
    if as_json:
        print_json(found)
    elif name:
        _print_details(found)
    else:
        _print_overview(found["agents"])


def summary(status: Status) -> str:
    text = f"{status['name']} {status['version']} is {status['state']}."
    if canary := status.get("canary"):
        text += f" Its canary {canary['version']} takes {canary['percent']}% of the calls."
    return text


def _print_overview(agents: list[Status]) -> None:
    if not agents:
        say("No agents yet. Try: apkg init my-agent && par-supervisor deploy my-agent")
        return
    headers = ["NAME", "VERSION", "STATE", "WORKERS", "MEMORY", "RESTARTS", "EXPORTS"]
    print_table(headers, map(_agent_row, agents))
    for agent in agents:
        if agent.get("canary"):
            say(summary(agent))
        if agent["next_firing"]:
            say(f"{agent['name']} next fires at {local_time(agent['next_firing'])}.")
        if agent["last_error"]:
            say(f"{agent['name']} had a failure. See: par-supervisor status {agent['name']}")


def _agent_row(agent: Status) -> list[object]:
    name, version, state, workers = (agent[key] for key in ("name", "version", "state", "workers"))
    memory = format_size(sum(worker["memory_bytes"] for worker in workers)) if workers else "-"
    exports = ", ".join(agent["exports"]) or "-"
    return [name, version, state, len(workers), memory, agent["restarts"], exports]


def print_permissions(status: Status) -> None:
    given = status["permissions"]
    facts = {
        "May call": ", ".join(given["calls"]).replace("*", "every agent") or "no agent",
        "Secrets": ", ".join(given["secrets"]) or "none",
        "Models": _MODEL_ACCESS[given["model"]],
        "Network": describe_network(given["network"]),
        "Requires": _first_few(given.get("dependencies", [])),
        "Installs": given.get("installs") and "any package of the index, while it runs",
        "Mounts": ", ".join(f"{name}={path}" for name, path in given["mounts"].items()),
        "Callers": given["anonymous"] and "anyone, with no token",
        "Public": ", ".join(given.get("public", [])),
        "CORS": ", ".join(given.get("cors", [])),
    }
    print_facts(facts.items())


def _first_few(names: list[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def _print_details(status: Status) -> None:
    say(f"{summary(status)} {status['description']}".strip())
    schedules = [f"{it['export']} at {it['cron']} ({it['timezone']})" for it in status["schedules"]]
    facts = [
        ("Package", status["digest"]),
        ("Previous", status["previous_version"] or "none"),
        ("Chat", status.get("chat") and f"{status['chat']}, as a model at /openai/v1"),
        ("Exports", ", ".join(status["exports"]) or "none"),
        ("Restarts", str(status["restarts"])),
        ("Template", status.get("template") and _template(status["template"])),
        ("Tokens", status["usage"] and _usage(status["usage"])),
        *(("Schedule", schedule) for schedule in schedules),
        ("Next run", status["next_firing"] and local_time(status["next_firing"])),
        ("Runs", ", ".join(f"{n:,} {state}" for state, n in (status["runs"] or {}).items())),
    ]
    print_facts(facts)
    print_permissions(status)
    _print_comparison(status)
    workers = [_worker_row(worker, "serving") for worker in status["workers"]]
    workers += [_worker_row(worker, "draining") for worker in status["draining"]]
    if workers:
        say("")
        print_table(["PID", "HTTP", "GRPC", "MEMORY", "CPU TIME", "STATE", "VERSION"], workers)
    say("")
    limits = [(k, _limit(k, it["value"]), it["enforced_by"]) for k, it in status["limits"].items()]
    print_table(["LIMIT", "VALUE", "ENFORCED BY"], limits)
    for warning in status["warnings"]:
        say(f"\nWarning: {warning}")
    if status["last_error"]:
        say(f"\nLast failure:\n{indented(status['last_error'])}")


def _print_comparison(status: Status) -> None:
    if not (new := status.get("canary") or status.get("guard")):
        return
    rows = []
    for score, share in ((new["baseline"], 100 - new["percent"]), (new, new["percent"])):
        mean = "-" if score["mean_seconds"] is None else f"{score['mean_seconds'] * 1000:,.1f} ms"
        rows.append([score["version"], f"{share}%", score["calls"], score["errors"], mean])
    say("")
    print_table(["VERSION", "SHARE", "CALLS", "ERRORS", "MEAN TIME"], rows)


def _template(template: dict[str, Any]) -> str:
    if reason := template["limited_by"]:
        return f"{'ready, in part' if template['ready'] else 'none'}: {reason}"
    return "ready" if template["ready"] else "not made yet"


def _worker_row(worker: dict[str, Any], state: str) -> list[object]:
    memory, cpu_time = format_size(worker["memory_bytes"]), f"{worker['cpu_seconds']:.1f} s"
    ports = worker["http_port"], worker["grpc_port"]
    return [worker["pid"], *ports, memory, cpu_time, state, worker.get("version", "-")]


def _limit(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return format_size(value) if name in ("memory", "file_size") else f"{value:g}"


def _usage(usage: dict[str, Any]) -> str:
    def spent(period: dict[str, Any]) -> str:
        cost = "" if period["cost"] is None else f" (cost {period['cost']:.4f})"
        return f"{period['input_tokens'] + period['output_tokens']:,}{cost}"

    return f"{spent(usage['today'])} today, {spent(usage['total'])} in all"
