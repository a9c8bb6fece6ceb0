"""One pass over a LanguageAgent: build its workflow if that is due, and run it."""

import hashlib
import json

from apkg_tools.errors import PackageError
from apkg_tools.parsing.findings import Findings
from apkg_tools.workflow_format.reader import parse_workflow
from par_operator import network, pods
from par_operator.cluster import Cluster
from par_operator.config import Config
from par_operator.health import check_rollout
from par_operator.language import objects
from par_operator.language.builder import WORKFLOW, Builder, build_request
from par_operator.resource import Problem, Resource


class LanguageAgentReconciler:
    def __init__(self, cluster: Cluster, config: Config, builder: Builder) -> None:
        self._cluster = cluster
        self._config = config
        self._builder = builder

    async def __call__(self, agent: Resource) -> str:
        """Returns the Ready message, or raises a Problem. A failed build leaves the old pod up."""
        cluster, config = self._cluster, self._config
        objects.check_schedule(agent)
        if not await cluster.owned(agent, "Deployment", agent.name):
            await cluster.owned(agent, "ConfigMap", f"{agent.name}-code")
        try:
            await self._build(agent)
        except Problem as problem:
            agent.report("Built", False, problem.reason, str(problem))
            raise
        agent.report("Built", True, "Built", f"The workflow is in the ConfigMap {agent.name}-code.")
        text = await self._store_code(agent)
        await cluster.ensure(agent, pods.claim(agent, config, "-workspace"))
        await cluster.apply(agent, objects.settings(agent, config))
        await cluster.apply(agent, network.workflow_policy(agent, config))
        await cluster.apply(agent, pods.service(agent, {"http": network.WORKFLOW_PORT}))
        deployment = await cluster.apply(agent, objects.deployment(agent, config))
        if fault := _workflow_error(text):
            raise Problem("InvalidWorkflow", f"In the ConfigMap {agent.name}-code: {fault}")
        check_rollout([deployment], await cluster.list("Pod", agent.labels))
        return "The workflow's pod is running."

    async def _build(self, agent: Resource) -> None:
        """Build the workflow if due. Any outcome is saved at once, so no build is paid twice."""
        status, request = agent.status, build_request(agent)
        digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:16]
        generation = agent.body["metadata"]["generation"]
        if status.get("build", {}).get("digest") == digest:
            status.pop("failedBuild", None)
            return
        if status.get("failedBuild", {}).get("generation") == generation:
            raise Problem("BuildFailed", status["failedBuild"]["message"])
        agent.report("Ready", False, "Building", "The builder is writing the workflow.")
        await self._cluster.save(agent)
        try:
            text, defaults = await self._builder.build(request)
            if fault := _workflow_error(text):
                raise Problem("BuildFailed", f"{fault} Reword the description.")
            status["build"] = {"digest": digest, "workflow": text, "defaults": defaults}
            status.pop("failedBuild", None)
        except Problem as problem:
            if not problem.retry:
                status["failedBuild"] = {"generation": generation, "message": str(problem)[:4000]}
            raise
        finally:
            await self._cluster.save(agent)

    async def _store_code(self, agent: Resource) -> str:
        """Returns the text in use. A user's edit stays until the next build."""
        wanted = objects.code(agent)
        stored = await self._cluster.get("ConfigMap", f"{agent.name}-code")
        built_from = stored and stored["metadata"].get("annotations", {}).get(objects.BUILT_FROM)
        if stored is None or built_from not in (None, agent.status["build"]["digest"]):
            stored = await self._cluster.overwrite(wanted)
        elif built_from is None:  # `kubectl replace` drops our marks, and is an edit all the same.
            await self._cluster.overwrite(wanted | {"data": stored.get("data", {})})
        return str(stored.get("data", {}).get(WORKFLOW, ""))


def _workflow_error(text: str) -> str | None:
    try:
        workflow = parse_workflow(text, Findings(WORKFLOW))
    except PackageError as error:
        return str(error)
    for step in workflow.steps:
        if step.action == "agent":
            return f"The step {step.id} calls an agent, which only an Agent's workflow can."
    return None
