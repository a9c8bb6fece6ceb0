"""Calls an export over gRPC: python grpc_client.py 127.0.0.1:18000 hello greet '{}'"""

import os
import sys

import grpc

from par_worker.protos.agent_pb2 import InvokeRequest
from par_worker.protos.agent_pb2_grpc import AgentStub

target, agent, export, input_json = sys.argv[1:]
token = os.environ.get("PAR_TOKEN")

with grpc.insecure_channel(target) as channel:
    reply = AgentStub(channel).Invoke(
        InvokeRequest(agent=agent, export=export, input_json=input_json),
        metadata=(("authorization", f"Bearer {token}"),) if token else (),
    )
print(reply.output_json)
