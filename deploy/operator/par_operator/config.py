"""What the Helm chart tells the operator, as JSON in PAR_OPERATOR_CONFIG."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

Json = dict[str, Any]


class _Values(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)


class Route(_Values):
    kind: Literal["ingress", "gateway", "none"] = "ingress"
    host: str = ""
    public_url: str = ""
    class_name: str = ""
    tls_secret_name: str = ""
    annotations: dict[str, str] = {}
    parent_refs: list[Json] = []


class Storage(_Values):
    size: str = "10Gi"
    class_name: str = ""


class NetworkPolicy(_Values):
    clients: list[Json] = []
    egress: list[Json] = []


class Config(_Values):
    namespace: str
    image: str
    image_pull_secrets: list[Json] = []
    isolation: str = "auto"
    builder_url: str
    # For pods that use a model. The name is separate because a LanguageAgent may override it.
    model_variables: list[Json] = []
    model_name: str = ""
    route: Route = Route()
    storage: Storage = Storage()
    network_policy: NetworkPolicy = NetworkPolicy()
