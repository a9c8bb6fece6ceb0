"""One pass over an Agent: make the cluster match its spec, and say how far that got."""

from par_operator import network, pods
from par_operator.agent import access, objects, release
from par_operator.agent.package import packaged_manifest
from par_operator.agent.plan import Plan, plan_for
from par_operator.cluster import Cluster
from par_operator.config import Config, Json
from par_operator.health import check_rollout
from par_operator.resource import Problem, Resource


class AgentReconciler:
    def __init__(self, cluster: Cluster, config: Config, root_key: bytes) -> None:
        self._cluster = cluster
        self._config = config
        self._root_key = root_key

    async def __call__(self, agent: Resource) -> str:
        """Returns the Ready message, or raises a Problem. A refused spec changes no pod."""
        try:
            plan = plan_for(agent, await packaged_manifest(agent))
            await self._cluster.owned(agent, "Deployment", agent.name)
        except Problem as problem:
            agent.report("Accepted", False, problem.reason, str(problem))
            if "calls" in agent.status:  # Its old pods still serve, so keep their access current.
                await self._grant_access(agent)
            raise
        agent.report("Accepted", True, "Accepted", _summary(agent, plan))
        agent.status["version"] = plan.manifest.version
        agent.status["calls"] = [name for name in plan.manifest.calls if "://" not in name]
        await self._grant_access(agent)
        await self._expose(agent, plan)
        serial = None if plan.replicated else await release.publish(self._cluster, agent, plan)
        deployments = await self._deploy(agent, plan, serial)
        agent.status["readyReplicas"] = deployments[0].get("status", {}).get("readyReplicas", 0)
        own_pods = await self._cluster.list("Pod", agent.labels)
        check_rollout(deployments, own_pods)
        if serial:
            await release.check_served(self._cluster, agent, own_pods, serial)
        return f"Version {plan.manifest.version} is serving."

    async def _grant_access(self, agent: Resource) -> None:
        calls = {
            other["metadata"]["name"]: other["status"]["calls"]
            for other in await self._cluster.list("Agent")
            if "calls" in other.get("status", {})
        }
        calls[agent.name] = agent.status["calls"]
        for wanted in access.access_objects(agent, self._config, self._root_key, calls):
            await self._cluster.apply(agent, wanted)

    async def _expose(self, agent: Resource, plan: Plan) -> None:
        cluster = self._cluster
        await cluster.ensure(agent, access.token_secret(agent))
        public = {"http": network.HTTP_PORT, "grpc": network.GRPC_PORT}
        await cluster.apply(agent, pods.service(agent, public))
        peers = {"peers": network.PEER_PORT}
        headless = pods.service(agent, peers, access.PODS_SERVICE, clusterIP="None")
        await cluster.apply(agent, headless)
        for choice, kind in network.ROUTE_KINDS.items():
            if choice == self._config.route.kind and agent.spec["route"]:
                await cluster.apply(
                    agent, network.route(agent, self._config, plan.manifest.timeout)
                )
            else:
                await cluster.prune(agent, kind, agent.name)

    async def _deploy(self, agent: Resource, plan: Plan, serial: int | None) -> list[Json]:
        cluster, config = self._cluster, self._config
        if plan.needs_scheduler or not plan.replicated:
            await cluster.ensure(agent, pods.claim(agent, config, "-data"))
        if not plan.needs_scheduler:
            await cluster.prune(agent, "Deployment", f"{agent.name}-{objects.SCHEDULER}")
        replicas = agent.spec.get("replicas", 1)
        existing = await cluster.get("Deployment", agent.name)
        if scaling := agent.spec.get("autoscaling"):
            replicas = (existing and existing["spec"]["replicas"]) or scaling["minReplicas"]
        else:
            await cluster.prune(agent, "HorizontalPodAutoscaler", agent.name)
        servers = objects.deployment(agent, config, plan, replicas=replicas)
        if serial:
            release.stamp(agent, servers, existing, serial)
        deployments = [await cluster.apply(agent, servers)]
        release.report_gap(agent, plan, existing, deployments[0])
        if scaling:
            await cluster.apply(agent, objects.autoscaler(agent))
        if plan.needs_scheduler:
            scheduler = objects.deployment(agent, config, plan, objects.SCHEDULER)
            deployments.append(await cluster.apply(agent, scheduler))
        return deployments


def _summary(agent: Resource, plan: Plan) -> str:
    if not plan.replicated:
        return f"One pod, which keeps its runs and files in the claim {agent.name}-data."
    workspace = agent.spec.get("workspace", {})
    if claim_name := workspace.get("claimName"):
        files = f"They share the workspace in the claim {claim_name}."
    elif workspace.get("scratch"):
        files = "Each has a workspace of its own, which is lost with it."
    else:
        files = "The workspace is read-only until spec.workspace is set."
    return f"Several pods, which take no runs or A2A tasks. {files}"
