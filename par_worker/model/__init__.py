"""`ctx.model`: one client for OpenAI-compatible servers and Anthropic. See docs/models.md."""

from par_worker.model.client import Model
from par_worker.model.draft import BYTES_PER_TOKEN, estimate_tokens
from par_worker.model.types import Chunk, Message, Reply, ToolCall, Usage

__all__ = [
    "BYTES_PER_TOKEN",
    "Chunk",
    "Message",
    "Model",
    "Reply",
    "ToolCall",
    "Usage",
    "estimate_tokens",
]
