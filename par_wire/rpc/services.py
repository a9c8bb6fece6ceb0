"""What the gRPC servers of the supervisor and of a worker both answer with."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import grpc

from par_wire.protos import agent_pb2


def response(output: bytes) -> agent_pb2.InvokeResponse:
    return agent_pb2.InvokeResponse(output_json=output)  # type: ignore[arg-type]


async def add_standard_services(server: grpc.aio.Server, services: list[str]) -> None:
    """Add health and reflection for these services, if their libraries load."""
    try:
        from grpc_health.v1 import health, health_pb2, health_pb2_grpc
        from grpc_reflection.v1alpha import reflection
    except Exception as error:  # A project may pin them and a protobuf that they refuse.
        logging.getLogger("par").warning("gRPC health and reflection are off: %s", error)
        return
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name in services:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    standard = [health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(sorted({*services, *standard}), server)


def description(
    name: str, version: str, text: str, exports: Iterable[Mapping[str, Any]]
) -> agent_pb2.DescribeResponse:
    return agent_pb2.DescribeResponse(
        name=name,
        version=version,
        description=text,
        exports=[
            agent_pb2.Export(
                name=export["name"],
                description=export["description"],
                streaming=export["streaming"],
                input_schema_json=json.dumps(export["input_schema"]),
                output_schema_json=json.dumps(export["output_schema"]),
            )
            for export in exports
            if not export["internal"]
        ],
    )
