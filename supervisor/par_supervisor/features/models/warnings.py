"""Says where a budget or another of the operator's settings can't bind an agent."""

from collections.abc import Iterator

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.core.settings import Settings
from par_supervisor.workers.model_access import ignored_variables, model_settings
from par_wire.errors import AgentError
from par_wire.models.endpoints import read_settings


def model_warnings(agent: ManagedAgent, settings: Settings) -> Iterator[str]:
    revision, manifest = agent.revision, agent.revision.manifest
    budgets = list(manifest.budget.limits)
    fix = (
        "Write `model: gateway` in agent.yaml, or run: "
        f"par-supervisor config set {agent.name} model=gateway"
    )
    if not (manifest.model or budgets):
        return
    variables = model_settings(revision, settings)
    if manifest.model != "gateway":
        if budgets and (manifest.model or not manifest.budget.include_callees):
            yield f"Its budget binds only ctx.model, and no SDK that it gives a real key. {fix}"
        if manifest.model and (variables.get("MODEL_ALLOWED") or revision.grants.record_prompts):
            yield f"MODEL_ALLOWED and record_prompts work only through the gateway. {fix}"
    else:
        may_use_sdk = (manifest.serves_itself or manifest.dependencies) and not agent.record.bundled
        if may_use_sdk and budgets and all(name.endswith("_per_run") for name in budgets):
            yield (
                f"An SDK's requests count toward budget.{budgets[0]} together only if it is given "
                "ctx.model.key. To bind them whatever their key, set budget.tokens_per_day."
            )
        if ignored := ignored_variables(revision):
            yield (
                f"Its own {', '.join(ignored)} is ignored: with `model: gateway`, the operator "
                f"chooses the endpoints. Run: par-supervisor config set {agent.name} "
                "environment.MODEL_ENDPOINTS=URL"
            )
    if any(name.startswith("cost") for name in budgets):
        try:
            endpoints = read_settings(variables).endpoints
        except AgentError:
            return
        for model in dict.fromkeys(each.model for each in endpoints if each.price is None):
            yield (
                f"Its budget is in money, so {model} is refused until it has a price. "
                f"Add one to MODEL_PRICES, such as {model}=2.50/10."
            )
