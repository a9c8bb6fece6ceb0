"""A grpc.aio echo of raw bytes. Arguments: `serve ADDRESS`, or `call ADDRESS BODY CALLS`."""

import json
import sys
import time

import grpc
import uvloop


async def echo(request: bytes, context: object) -> bytes:
    return request


async def start_server(address: str) -> grpc.aio.Server:
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo)
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("Bare", methods)])
    server.add_insecure_port(address)
    await server.start()
    return server


async def serve(address: str) -> None:
    server = await start_server(address)
    await server.wait_for_termination()


async def call(address: str, body: str, calls: str) -> None:
    """Prints the milliseconds that each round trip took."""
    request, taken = body.encode(), []
    async with grpc.aio.insecure_channel(address) as channel:
        method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/Bare/Echo")
        for _ in range(int(calls)):
            began = time.perf_counter()
            answer = await method(request)
            taken.append((time.perf_counter() - began) * 1000)
            if answer != request:
                sys.exit(f"The echo answered {answer!r}.")
    print(json.dumps(taken))


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[2:]) if sys.argv[1] == "serve" else call(*sys.argv[2:]))
