"""What the operator watches. An event only says which resource to look at again.

These are kopf's plain event handlers, which add no finalizer: a resource can be deleted, and its
children with it, while the operator is down.
"""

from typing import Any

import kopf

from par_operator.loops import Loops
from par_operator.resource import GROUP, KIND_LABEL, NAME_LABEL, VERSION

_CHILDREN = (("apps", "v1", "deployments"), ("", "v1", "pods"), ("", "v1", "configmaps"))


def watch(loops: Loops) -> None:
    """Register the handlers with kopf's default registry."""
    generations: dict[str, int] = {}
    calls: dict[str, object] = {}

    async def resource_changed(body: kopf.Body, type: str | None, **_: Any) -> None:
        kind, name, uid = body["kind"], body["metadata"]["name"], body["metadata"]["uid"]
        is_gone = type == "DELETED"
        if is_gone:
            generations.pop(uid, None)
            loops.drop(kind, name)
        elif generations.get(uid) != body["metadata"]["generation"]:  # Its spec has changed.
            generations[uid] = body["metadata"]["generation"]
            loops.start(kind, name)
        before = calls.pop(uid, None)
        if not is_gone and "calls" in body.status:
            calls[uid] = body.status["calls"]
        if calls.get(uid) != before:  # Others' keys and policies depend on it.
            loops.wake("Agent")

    async def child_changed(labels: kopf.Labels, **_: Any) -> None:
        loops.wake(labels[KIND_LABEL], labels[NAME_LABEL])

    for plural in ("agents", "languageagents"):
        kopf.on.event(GROUP, VERSION, plural, id=plural)(resource_changed)
    ours = {KIND_LABEL: kopf.PRESENT, NAME_LABEL: kopf.PRESENT}
    for group, version, plural in _CHILDREN:
        kopf.on.event(group, version, plural, id=plural, labels=ours)(child_changed)
