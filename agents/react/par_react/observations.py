"""Shortens long output, and keeps the whole of it for the model to ask for."""

from par_react.errors import ActionFailed

EDGE = 1000
# Hiding less than this would save no more than the marker costs.
LEAST_HIDDEN = 100


class Observations:
    def __init__(self, page: int) -> None:
        self.page = page
        self._whole: list[str] = []

    def shorten(self, text: str, *, asked_for: bool = False) -> str:
        """Hides the middle of long text. Text that the model `asked_for` may fill a page."""
        hidden = len(text) - 2 * EDGE
        if hidden < LEAST_HIDDEN or (asked_for and len(text) <= self.page):
            return text
        self._whole.append(text)
        request = f'read_output {{"id": {len(self._whole)}, "start": {EDGE}}}'
        marker = f"[{hidden} characters hidden; see them with {request}]"
        return f"{text[:EDGE]}\n{marker}\n{text[-EDGE:]}"

    def part(self, id_: int, start: int) -> str:
        if not 1 <= id_ <= len(self._whole):
            raise ActionFailed(f"There is no output {id_}. Use the id in a marker.")
        text = self._whole[id_ - 1]
        if start >= len(text):
            raise ActionFailed(f"Output {id_} has only {len(text)} characters.")
        end = start + self.page - LEAST_HIDDEN
        if end >= len(text):
            return text[start:]
        return f'{text[start:end]}\n[{len(text) - end} characters follow, from "start": {end}]'
