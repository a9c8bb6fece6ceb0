"""Which files and symbols matter most: those near the goal, and those that much else uses."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from par_react.knowledge.outline import Outline, Symbol, stems

DAMPING = 0.4
ROUNDS = 12
GOAL_SHARE = 0.75
TEST_FILE = re.compile(r"(^|[/_.])(tests?|spec)[/_.]")


class Ranking:
    def __init__(self, outlines: Mapping[str, Outline], goal: str) -> None:
        self._outlines = outlines
        self._named = set(re.findall(r"\w+", goal))
        self._named_paths = {word.rstrip(".") for word in re.findall(r"[\w./-]+", goal)}
        self._uses = Counter(name for each in outlines.values() for name in each.references)
        self._defined = {
            path: {symbol.name for symbol in outline.symbols} for path, outline in outlines.items()
        }
        self._definers = Counter(name for names in self._defined.values() for name in names)

        wanted = stems(goal)
        self._in_path = {path: wanted & stems(path) for path in outlines}
        self._in_text = {path: wanted.intersection(each.stems) for path, each in outlines.items()}
        spread = Counter(
            stem for path in outlines for stem in self._in_path[path] | self._in_text[path]
        )
        self._rarity = {stem: math.log(1 + len(outlines) / n) for stem, n in spread.items()}

    def files(self) -> list[str]:
        """Every file, best first: PageRank over references, restarting where the goal points."""
        paths = list(self._outlines)
        if not paths:
            return []
        restart = np.full(len(paths), 1 / len(paths))
        # Cubed, so that one file with the whole goal outweighs a hundred with one word of it.
        relevance = np.array([self._relevance(path) for path in paths]) ** 3
        if relevance.any():
            restart = (1 - GOAL_SHARE) * restart + GOAL_SHARE * relevance / relevance.sum()

        # Rank flows from a file to the names it uses, and on to the files that define them.
        # Going through names keeps the edges linear in number when many files share a name.
        ids = {name: number for number, name in enumerate(self._definers)}
        uses: list[int] = []
        definitions: list[int] = []
        for file, path in enumerate(paths):
            own = self._defined[path]
            for name in self._outlines[path].references:
                if name in ids and name not in own:
                    uses += (file, ids[name])
            for name in own:
                definitions += (file, ids[name])
        user, used = np.array(uses, dtype=int).reshape(-1, 2).T
        definer, defined = np.array(definitions, dtype=int).reshape(-1, 2).T
        share = np.array([_certainty(name) / count for name, count in self._definers.items()])
        # The 1 keeps a file with a single doubtful reference from passing on all of its rank.
        flow = share[used] / (1 + np.bincount(user, share[used], len(paths)))[user]
        split = 1 / np.array(list(self._definers.values()), dtype=float)[defined]

        rank = restart
        for _ in range(ROUNDS):
            by_name = np.bincount(used, rank[user] * flow, len(ids))
            arrived = np.bincount(definer, by_name[defined] * split, len(paths))
            rank = (1 - DAMPING) * restart + DAMPING * arrived
        return [paths[file] for file in np.argsort(-rank, kind="stable")]

    def symbol_score(self, symbol: Symbol) -> float:
        in_name = sum(self._rarity.get(stem, 0) for stem in stems(symbol.name))
        in_doc = sum(self._rarity.get(stem, 0) for stem in stems(symbol.doc))
        users = math.log(1 + self._uses[symbol.name] / self._definers[symbol.name])
        named = 10 * _certainty(symbol.name) * (symbol.name in self._named)
        public = not symbol.name.startswith("_")
        return named + 2 * in_name + in_doc + users + public - symbol.depth

    def _relevance(self, path: str) -> float:
        # Divide by the file's size, because a big file holds most words by chance.
        size = math.log(10 + len(self._outlines[path].stems), 10)
        score = sum(self._rarity[stem] for stem in self._in_text[path]) / size
        score += 1.5 * sum(self._rarity[stem] for stem in self._in_path[path])
        if TEST_FILE.search(path):
            score *= 0.6  # Tests mention every word of a feature, but its code matters more.
        weight = math.log(1 + len(self._outlines))
        for name in self._named & self._defined[path]:
            score += 2 * weight * _certainty(name) / self._definers[name]
        if self._named_paths & {path, path.rpartition("/")[2]}:
            score += 4 * weight
        return score


def _certainty(name: str) -> float:
    """How surely a use of this name means its definition: `parse_date` does, `items` may not."""
    inner = name.strip("_")
    return 1.0 if len(inner) > 2 and ("_" in inner or not inner.islower()) else 0.1
