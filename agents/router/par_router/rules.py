"""Scores a message by each route's rules."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from par_router.conversations import Exchange
from par_router.patterns import words_of
from par_router.settings import Rule, Settings


class Score(NamedTuple):
    points: int
    evidence: list[str]


def score_routes(message: str, history: Sequence[Exchange], settings: Settings) -> dict[str, Score]:
    """For each route, the points of its best matching rule, less every matching negative one."""
    words = words_of(message)
    scores = {}
    for name in settings.routes:
        found = [(rule.points, why) for rule, why in _matches(name, words, history, settings)]
        strongest = sorted((item for item in found if item[0] > 0), reverse=True)[:1]
        counted = strongest + [item for item in found if item[0] < 0]
        scores[name] = Score(sum(points for points, _ in counted), [why for _, why in counted])
    return scores


def is_follow_up(name: str, message: str, history: Sequence[Exchange], settings: Settings) -> bool:
    """Whether the message answers that route's question, or refers to its earlier answer."""
    if history and history[-1].is_question and history[-1].route == name:
        return True
    return any(rule.follows for rule, _ in _matches(name, words_of(message), history, settings))


def _matches(
    name: str, words: str, history: Sequence[Exchange], settings: Settings
) -> Iterator[tuple[Rule, str]]:
    for label, rule in settings.routes[name].rules.items():
        applies = not rule.follows or any(each.route == name for each in history[-rule.follows :])
        if applies and (phrase := rule.find(words)):
            yield rule, f'{label} ("{phrase}")'
