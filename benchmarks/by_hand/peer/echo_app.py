"""The agent's own handler, as a FastAPI route."""

from echo_agent import echo
from fastapi import FastAPI

app = FastAPI()
app.post("/exports/echo")(echo)
