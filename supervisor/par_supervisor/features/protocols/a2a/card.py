"""An agent's card, made at each request from what the store knows."""

import re
from typing import Any
from urllib.parse import urlsplit

from a2a.types import (
    AgentCapabilities,
    AgentCard,
    AgentInterface,
    AgentSkill,
    HTTPAuthSecurityScheme,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from a2a.utils.constants import PROTOCOL_VERSION_0_3, PROTOCOL_VERSION_1_0, TransportProtocol

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.core.settings import Settings, authority, is_loopback
from par_supervisor.features.protocols.a2a.inputs import text_parameter
from par_supervisor.features.protocols.a2a.messages import default_export
from par_wire.a2a_parts import JSON, TEXT
from par_wire.schemas import is_string, root_of

_HOST = re.compile(r"([A-Za-z0-9._-]{1,253}|\[[0-9A-Fa-f:]{2,45}\])(:\d{1,5})?", re.ASCII)
_SCHEME = "bearer"


def public_address(settings: Settings, host: str) -> str:
    """Without --public-url, the name that the client came by is the one known to work for it."""
    if settings.public_url:
        return settings.public_url.rstrip("/")
    if not _HOST.fullmatch(host):
        return settings.local_url
    return f"{'https' if settings.tls_cert else 'http'}://{host}"


def agent_card(
    agent: ManagedAgent, settings: Settings, address: str, *, needs_token: bool
) -> AgentCard:
    manifest, default = agent.revision.manifest, default_export(agent.catalogue)
    exports = sorted(agent.catalogue.public, key=lambda export: export["name"] != default)
    skills = [_skill(export, default) for export in exports]
    card = AgentCard(
        name=agent.name,
        description=manifest.description or f"The agent {agent.name}.",
        version=manifest.version,
        documentation_url=f"{address}/agents/{agent.name}/docs",
        supported_interfaces=_interfaces(agent.name, settings, address),
        capabilities=AgentCapabilities(streaming=True, push_notifications=False),
        default_input_modes=skills[0].input_modes if skills else [JSON],
        default_output_modes=skills[0].output_modes if skills else [JSON],
        skills=skills,
    )
    if needs_token:
        bearer = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="Bearer"))
        card.security_schemes[_SCHEME].CopyFrom(bearer)
        card.security_requirements.append(SecurityRequirement(schemes={_SCHEME: StringList()}))
    return card


def _interfaces(name: str, settings: Settings, address: str) -> list[AgentInterface]:
    url = f"{address}/agents/{name}/a2a"
    interfaces = [
        AgentInterface(url=url, protocol_binding=binding, protocol_version=version)
        for version in (PROTOCOL_VERSION_1_0, PROTOCOL_VERSION_0_3)
        for binding in (TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON)
    ]
    host = _host_name(address)
    # A proxy in front of loopback passes HTTP on, but leaves the gRPC port out of reach.
    if is_loopback(host) or not is_loopback(settings.host):
        grpc = AgentInterface(
            url=authority(host, settings.public_grpc_port),
            protocol_binding=TransportProtocol.GRPC,
            protocol_version=PROTOCOL_VERSION_1_0,
            tenant=name,
        )
        interfaces.insert(2, grpc)
    return interfaces


def _host_name(address: str) -> str:
    try:
        return urlsplit(address).hostname or ""
    except ValueError:  # Brackets around something that is no IPv6 address.
        return ""


def _skill(export: dict[str, Any], default: str) -> AgentSkill:
    name, taken, given = export["name"], root_of(export["input_schema"]), export["output_schema"]
    sentences = [export["description"]]
    if fields := taken.get("properties"):
        required = taken.get("required", [])
        listed = ", ".join(key if key in required else f"{key} (optional)" for key in fields)
        sentences.append(f"Fields of its data part: {listed}.")
    if name != default:
        sentences.append(f'Choose it with the metadata {{"export": "{name}"}}.')
    takes_text = is_string(taken) or text_parameter(taken) is not None
    kind = root_of(given).get("type")
    return AgentSkill(
        id=name,
        name=name,
        description="\n".join(filter(None, sentences)) or name,
        tags=["default" if name == default else "export", *["streaming"] * export["streaming"]],
        input_modes=[JSON, TEXT] if takes_text else [JSON],
        output_modes=[TEXT] if kind == "string" else [JSON] if kind else [JSON, TEXT],
    )
