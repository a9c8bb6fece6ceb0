"""A call's input is freed when the call ends. Large bodies would pile up between collections."""

import gc

from par_worker.testing import TestAgent
from tests.support.supervisor import wait_until, write_agent

MANIFEST = """
    name: forgetful
    version: "1"
    exports: [{name: take, handler: "main:take"}, {name: count, handler: "main:count"}]
"""
MAIN = """
    import weakref
    from pydantic import BaseModel

    inputs = []

    class Body(BaseModel):
        text: str

    def take(body: Body):
        inputs.append(weakref.ref(body))

    async def count():
        return [len(inputs), sum(each() is not None for each in inputs)]
"""


def test_a_sync_handlers_input_is_freed_without_the_garbage_collector(tmp_path):
    with TestAgent(write_agent(tmp_path, MANIFEST, MAIN)) as agent:
        gc.disable()
        try:
            agent.sync.call("take", {"text": "large"})
            wait_until(lambda: agent.sync.call("count", {}) == [1, 0])
        finally:
            gc.enable()
