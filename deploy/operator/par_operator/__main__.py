"""`python -m par_operator`: runs the operator for one namespace, as the Helm chart sets it up."""

import asyncio
import logging
import os
import sys

import kopf
import kr8s.asyncio
from pydantic import ValidationError

from par_operator.agent.access import root_key
from par_operator.agent.reconciler import AgentReconciler
from par_operator.cluster import Cluster
from par_operator.config import Config
from par_operator.language.builder import Builder
from par_operator.language.reconciler import LanguageAgentReconciler
from par_operator.loops import Loops, Reconciler
from par_operator.watches import watch


async def operate(config: Config, builder: Builder) -> None:
    cluster = Cluster(await kr8s.asyncio.api(), config.namespace)
    reconcilers: dict[str, Reconciler] = {
        "Agent": AgentReconciler(cluster, config, await root_key(cluster)),
        "LanguageAgent": LanguageAgentReconciler(cluster, config, builder),
    }
    watch(Loops(cluster, reconcilers))
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # That would take rights over the whole cluster.
    settings.posting.enabled = False
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    await kopf.operator(
        settings=settings,
        standalone=True,
        namespaces=[config.namespace],
        liveness_endpoint="http://0.0.0.0:8080/healthz",
    )


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    try:
        config = Config.model_validate_json(os.environ["PAR_OPERATOR_CONFIG"])
        builder = Builder(config.builder_url, os.environ["PAR_BUILDER_TOKEN"])
    except KeyError as name:
        sys.exit(f"{name} is not set. Install the operator with its Helm chart.")
    except ValidationError as error:
        sys.exit(f"PAR_OPERATOR_CONFIG is not valid. Check the chart's values.\n{error}")
    asyncio.run(operate(config, builder))


if __name__ == "__main__":
    main()
