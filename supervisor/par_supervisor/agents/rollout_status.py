"""How a canary, or a guarded upgrade, compares with the version before it."""

from pydantic import BaseModel, Field

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.permissions import Permissions, permissions_of
from par_supervisor.agents.scores import Score


class VersionScore(BaseModel):
    version: str
    calls: int
    errors: int = Field(description="Calls that ended with a status from 500 up.")
    mean_seconds: float | None


class RolloutStatus(VersionScore):
    digest: str
    percent: int
    permissions: Permissions
    baseline: VersionScore = Field(description="The old version.")


def rollout_status(agent: ManagedAgent, *, canary: bool) -> RolloutStatus | None:
    """Of its canary, or else of its guarded upgrade."""
    comparison = agent.watch.comparison
    if not (comparison and comparison.active and bool(comparison.rollout.canary) == canary):
        return None
    return RolloutStatus(
        **_scored(comparison.new_version, comparison.new).model_dump(),
        digest=comparison.rollout.canary or agent.record.package.digest,
        percent=comparison.rollout.percent,
        permissions=permissions_of(agent.canary or agent.revision),
        baseline=_scored(comparison.old_version, comparison.old),
    )


def _scored(version: str, score: Score) -> VersionScore:
    mean = round(score.seconds / score.calls, 6) if score.calls else None
    return VersionScore(version=version, calls=score.calls, errors=score.errors, mean_seconds=mean)
