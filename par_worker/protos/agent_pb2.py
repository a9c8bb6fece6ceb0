"""The public path of these generated stubs."""

from par_wire.protos.agent_pb2 import *
