"""Keeps the `<think>` block that opens a reasoning model's reply out of the streamed text."""

import re

_OPENINGS = ("<think>", "<thinking>")
_BLOCK = re.compile(r"<(think|thinking)>.*?</\1>", re.DOTALL)


class ThinkingFilter:
    def __init__(self) -> None:
        self.is_holding = True
        self._held = ""

    def feed(self, piece: str) -> str:
        """The text that can be shown now. Once the answer has begun, that is all of it."""
        if not self.is_holding:
            return piece
        self._held = (self._held + piece).lstrip()
        while ">" in piece and (block := _BLOCK.match(self._held)):
            self._held = self._held[block.end() :].lstrip()
        # A tag may be split between pieces, so the start of one is held too.
        self.is_holding = any(tag.startswith(self._held[: len(tag)]) for tag in _OPENINGS)
        return "" if self.is_holding else self._held
