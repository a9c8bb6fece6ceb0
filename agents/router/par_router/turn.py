"""One message's part in its conversation: what goes along with it, and what is kept of it."""

import asyncio
import logging
import sqlite3
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter

from par_router.conversations import Conversation, Exchange, Files
from par_router.rendering import question_in, render
from par_router.request import Request
from par_router.rules import is_follow_up
from par_router.settings import Settings
from par_worker import Context
from par_worker.files import Binary, clean_paths, from_artifacts

_FILES = TypeAdapter(dict[str, str | Binary])
# An agent drops a turn that is over its limit for history, so a long one is shortened instead.
_KEPT_CHARACTERS = 10_000

logger = logging.getLogger(__name__)


class Turn:
    def __init__(self, request: Request, settings: Settings, ctx: Context) -> None:
        self._request = request
        self._settings = settings
        self._conversation = Conversation(ctx, request.conversation_id)
        self.history: list[Exchange] = []

    async def load(self) -> None:
        if self._settings.kept_conversations:
            self.history = await asyncio.to_thread(self._conversation.exchanges)

    async def input_for(self, name: str) -> Any:
        """That route's input. The conversation supplies what the caller left out."""
        route, request = self._settings.routes[name], self._request
        supplied: dict[str, Any] = {}
        if route.takes_files and (given := request.conversation_history):
            # The coder would refuse the whole request for one turn of another kind.
            supplied["conversation_history"] = [turn for turn in given if _is_plain(turn)]
        if self.history and self._continues(name):
            has_seen_all = route.keeps_history and all(each.route == name for each in self.history)
            if request.conversation_history is None and not has_seen_all:
                supplied["conversation_history"] = self._messages(route.takes_files)
            if route.takes_files and not request.files:
                supplied["files"] = await asyncio.to_thread(self._conversation.files)
        return request.model_copy(update=supplied).fill(route.input)

    async def save(self, name: str, result: Any) -> str:
        """Stores the exchange. Returns a warning for the user if something could not be kept."""
        if not self._settings.kept_conversations:
            return ""
        try:
            fits = await asyncio.to_thread(self._save, name, result)
        except (sqlite3.Error, OSError) as error:
            # The answer is paid for, so the user gets it anyway.
            logger.warning("An exchange could not be stored: %s", error)
            return "This exchange could not be stored, so the next message will not know of it."
        return "" if fits else "The files are over settings.file_bytes, so send them each time."

    def _save(self, name: str, result: Any) -> bool:
        exchange = Exchange(
            route=name,
            message=_shortened(self._request.message),
            reply=_shortened(render(result)),
            reply_without_code=_shortened(render(result, with_code=False)),
            is_question=bool(question_in(result)),
        )
        if exchange.is_question:  # The agent has yet to do all that this message asks.
            exchange.message = self._request.message
        project: Files | None = None if self._continues(name) else {}
        if self._request.files:
            # An agent that takes no files has not checked them, and bad ones would fail later.
            with suppress(ValueError):
                project = _FILES.dump_python(
                    clean_paths(_FILES.validate_python(self._request.files))
                )
        written = from_artifacts(artifacts_in(result))
        return self._conversation.add(exchange, project, written, self._settings)

    def _continues(self, name: str) -> bool:
        """Whether the route gets the conversation.

        Programs send unrelated tasks with no `conversation_id`, and the files of one would spoil
        the next. So there, a route that takes files starts afresh unless this is a follow-up.
        """
        if self._request.conversation_id or not self._settings.routes[name].takes_files:
            return True
        return is_follow_up(name, self._request.message, self.history, self._settings)

    def _messages(self, without_code: bool) -> list[dict[str, str]]:
        messages = []
        for each in self.history:
            reply = each.reply_without_code if without_code else each.reply
            messages.append({"role": "user", "content": each.message})
            messages.append({"role": "assistant", "content": reply})
        return messages


def artifacts_in(result: Any) -> list[Any]:
    artifacts = result.get("artifacts") if isinstance(result, dict) else None
    return artifacts if isinstance(artifacts, list) else []


def _is_plain(turn: dict[str, Any]) -> bool:
    return turn.get("role") in ("user", "assistant") and isinstance(turn.get("content"), str)


def _shortened(text: str) -> str:
    if len(text) <= _KEPT_CHARACTERS:
        return text
    half = _KEPT_CHARACTERS // 2
    return f"{text[:half]}\n[…]\n{text[-half:]}"
