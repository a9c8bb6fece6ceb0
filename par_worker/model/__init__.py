"""`ctx.model`: one client for OpenAI-compatible servers and Anthropic. See docs/models.md."""

from par_wire.models.counts import estimate_tokens
from par_worker.model.client import Model
from par_worker.model.types import Chunk, Message, Reply, ToolCall, Usage

__all__ = ["Chunk", "Message", "Model", "Reply", "ToolCall", "Usage", "estimate_tokens"]
