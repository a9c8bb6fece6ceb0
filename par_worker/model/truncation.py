"""Notices that Ollama has cut a prompt to fit its context, which it does without an error."""

import re

from par_wire.models.causes import Cause
from par_wire.models.failures import Failure
from par_worker.model.draft import Draft
from par_worker.model.parsing import strip_thinking
from par_worker.model.types import Request

_DEFAULT_CONTEXTS = (2048, 4096)
_WORD = re.compile(r"[^\W_]+")


def check_prompt_was_read(request: Request, draft: Draft) -> None:
    """Raises Failure if the server counted fewer tokens than the prompt has words.

    A word is at least one token, so a slight cut goes unnoticed, but a whole prompt is not taken
    for a cut one. Some other servers leave cached tokens out of their count. So unless the reply
    says that it is Ollama's, only a count that matches one of Ollama's defaults is suspected.
    """
    counted = draft.counts.input_tokens
    fills_default = any(abs(counted - size) <= 8 for size in _DEFAULT_CONTEXTS)
    if not counted or not (draft.fingerprint == "fp_ollama" or fills_default):
        return
    words = sum(len(_WORD.findall(text)) for text in _texts(request))
    if words > min(_DEFAULT_CONTEXTS) and counted < 0.9 * words:
        message = (
            f"the server read only {counted:,} tokens of a prompt of {words:,} words, so it cut "
            "the prompt to its context length. With Ollama, set a larger OLLAMA_CONTEXT_LENGTH "
            "where it runs, such as 32768"
        )
        raise Failure(message, may_have_run=True, causes=frozenset({Cause.PROMPT_TOO_LONG}))


def _texts(request: Request) -> list[str]:
    texts = []
    for message in request.messages:
        content = message.get("content") or ""
        text = content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)
        # Chat templates drop earlier reasoning.
        texts.append(strip_thinking(text) if message["role"] == "assistant" else text)
    return texts
