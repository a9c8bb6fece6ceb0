"""What the operator tells a pod about itself, in `--pod`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from par_wire.errors import AgentError


@dataclass(frozen=True)
class Pod:
    agent: str
    digest: str
    # The file that says whom it may call and who may call it. It changes while the pod runs.
    peers_file: str
    peer_port: int
    # One of several identical pods. It keeps no runs, as a later request may reach another.
    replica: bool = False
    overrides: Mapping[str, str] = field(default_factory=dict)
    # The serial number of this package and config, and the folder in which later ones appear.
    release: int = 0
    release_folder: str | None = None


def parse_pod(text: str) -> Pod:
    try:
        fields = dict(json.loads(text))
        if fields.pop("format", None) == 1:
            return Pod(**fields)
    except (ValueError, TypeError):
        pass
    raise ValueError("not a pod description of format 1. Give the operator and PAR one version.")


def runs_refused(pod: Pod) -> AgentError:
    message = (
        f"{pod.agent} has several pods, and a run or an A2A task would be known to only one. "
        "Call the export directly, or give the Agent one replica and no autoscaling."
    )
    return AgentError("pod_local", message, 409)
