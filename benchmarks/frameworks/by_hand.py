"""The peer: python -m benchmarks.frameworks.by_hand FRAMEWORK DESCRIPTOR"""

import sys
from importlib import import_module
from socket import socket
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI

agent = import_module(f"benchmarks.frameworks.with_{sys.argv[1]}")
app = FastAPI()


@app.post("/answer")
async def answer(text: Annotated[str, Body(embed=True)]) -> str:
    return str(await agent.answer(text))


uvicorn.Server(uvicorn.Config(app, access_log=False)).run([socket(fileno=int(sys.argv[2]))])
