"""The names of temporary deployments, which only an admin token can see or call."""

import re
import secrets

_TRIAL = re.compile(r"par-trial-[0-9a-f]{32}")


def new_trial_name() -> str:
    return f"par-trial-{secrets.token_hex(16)}"


def is_trial(name: str) -> bool:
    return "par-trial-" in name and _TRIAL.fullmatch(name) is not None
