"""The conversation: a fixed beginning, a summary of old turns, and the recent turns whole."""

import json
from collections.abc import Sequence
from typing import Any

from par_react.config import BYTES_PER_TOKEN
from par_worker.model import estimate_tokens

Message = dict[str, Any]
Turn = list[Message]

FULL = 0.8
MOST_KEPT = 5


class Memory:
    def __init__(self, system: str, goal: str, tools: object, window: int) -> None:
        self.window = window
        self.summary = ""
        self._opening: Turn = [
            {"role": "system", "content": system},
            {"role": "user", "content": goal},
        ]
        self._turns: list[Turn] = []
        self._tool_tokens = estimate_tokens(json.dumps(tools), BYTES_PER_TOKEN)
        self._correction = 1.0

    @property
    def messages(self) -> list[Message]:
        # The summary is a pair of messages, as some chat templates need the roles to alternate.
        recap = [
            {"role": "assistant", "content": f"Summary of my earlier steps:\n{self.summary}"},
            {"role": "user", "content": "Go on."},
        ]
        recent = [message for turn in self._turns for message in turn]
        return [*self._opening, *(recap if self.summary else []), *recent]

    @property
    def tokens(self) -> int:
        return self._size(self.messages) + int(self._tool_tokens * self._correction)

    @property
    def is_full(self) -> bool:
        return self.tokens > self.window * FULL

    @property
    def spare(self) -> int:
        """The tokens that the turns and their summary may share."""
        fixed = self._size(self._opening) + self._tool_tokens * self._correction
        return max(0, int(self.window * FULL - fixed))

    def drop_native_tools(self, system: str) -> None:
        """`system` replaces the system prompt, and describes the tools from now on."""
        self._opening[0]["content"] = system
        self._tool_tokens = 0

    def add(self, turn: Turn) -> None:
        self._turns.append(turn)

    def tell(self, note: str) -> None:
        """Appends a note to the next message to be sent, so earlier messages never change."""
        latest = (self._turns[-1] if self._turns else self._opening)[-1]
        latest["content"] += f"\n\n{note}"

    def calibrate(self, counted: int) -> None:
        """Corrects the token estimate with the server's count of the messages just sent."""
        self._correction = max(1.0, self._correction * counted / self.tokens)

    def take_old_turns(self) -> list[Turn]:
        """Removes and returns old turns, keeping the latest and what fits half the spare room."""
        kept = min(MOST_KEPT, len(self._turns) - 1)
        while kept > 1 and sum(map(self._size, self._turns[-kept:])) > self.spare // 2:
            kept -= 1
        if kept < 1:
            return []
        old, self._turns = self._turns[:-kept], self._turns[-kept:]
        # Claude's thinking is signed for the messages before it, which have now changed.
        for said, *_ in self._turns:
            said.pop("thinking_blocks", None)
            said.pop("content_blocks", None)
        return old

    def truncate_latest(self) -> None:
        """Shortens the latest turn to plain text, for when it alone overfills the window."""
        if self._turns:
            said, *results = self._turns[-1]
            width = max(300, int(self.spare / self._correction))
            self._turns[-1] = [
                {"role": "assistant", "content": transcript([[said]], width // 2)},
                {"role": "user", "content": transcript([results], width)},
            ]

    def _size(self, messages: Sequence[Message]) -> int:
        tokens = sum(estimate_tokens(_text(each), BYTES_PER_TOKEN) + 4 for each in messages)
        return int(tokens * self._correction)


def transcript(turns: Sequence[Turn], characters: int) -> str:
    """The turns as plain text of about this length. The longest messages are cut first."""
    texts = [_text(message) for turn in turns for message in turn]
    width = max(map(len, texts))
    while width > 40 and sum(min(len(text), width) for text in texts) > characters:
        width = width * 3 // 4
    return "\n".join(
        text if len(text) <= width else f"{text[: width // 2]} […] {text[-width // 2 :]}"
        for text in texts
    )


def _text(message: Message) -> str:
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return " ".join([message["content"], *(f"{c['name']} {c['arguments']}" for c in calls)])
