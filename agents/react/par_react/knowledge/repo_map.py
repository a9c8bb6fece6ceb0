"""The map: skeletons of the files that matter most, then every other file by name or count."""

import bisect
import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

from par_react.config import BYTES_PER_TOKEN
from par_react.knowledge.outline import Outline, Symbol
from par_react.knowledge.ranking import Ranking

OTHERS = "Other files:\n"
FOLDED = "Other files, counted by folder (list_files names them):\n"
SMALLEST_SKELETON = 200


def render_map(outlines: Mapping[str, Outline], goal: str, tokens: int) -> str:
    if not outlines:
        return "The project has no files."
    room = int(tokens * BYTES_PER_TOKEN)
    ranking = Ranking(outlines, goal)
    paths = ranking.files()
    coded = [path for path in paths if outlines[path].symbols]

    # Reserve room for the listing first, so that skeletons never crowd a file out of the map.
    reserved = len(_by_name(paths))
    if reserved > room // 2:
        reserved = room // 4
    left = room - reserved
    sizes = (len(_whole_skeleton(path, outlines[path])) for path in coded)
    everything_fits = all(total <= left for total in accumulate(sizes))
    skeletons: dict[str, str] = {}
    for position, path in enumerate(coded):
        if left < SMALLEST_SKELETON and not everything_fits:
            break
        fair_share = left // min(len(coded) - position, 5)
        share = left if everything_fits else max(fair_share, SMALLEST_SKELETON)
        skeleton = _skeleton(path, outlines[path], ranking, share)
        if len(skeleton) <= left:
            skeletons[path] = skeleton
            left -= len(skeleton)
    others = [path for path in paths if path not in skeletons]
    return ("".join(skeletons.values()) + _listing(others, reserved + left)).rstrip("\n")


def _whole_skeleton(path: str, outline: Outline) -> str:
    return _heading(path, outline) + "".join(map(_line, outline.symbols))


def _skeleton(path: str, outline: Outline, ranking: Ranking, room: int) -> str:
    if len(whole := _whole_skeleton(path, outline)) <= room:
        return whole
    heading, symbols = _heading(path, outline), outline.symbols
    lines = [_line(symbol) for symbol in symbols]

    room -= len(heading) + len(f"  … {len(symbols)} more\n")
    lineage: list[list[int]] = []  # A method is shown only under its class.
    for at, symbol in enumerate(symbols):
        lineage.append([*(lineage[-1][: symbol.depth] if lineage else []), at])
    chosen: set[int] = set()
    for at in sorted(range(len(symbols)), key=lambda at: -ranking.symbol_score(symbols[at])):
        cost = sum(len(lines[each]) for each in lineage[at] if each not in chosen)
        if cost > room:
            break
        chosen.update(lineage[at])
        room -= cost
    shown = "".join(lines[at] for at in sorted(chosen))
    return f"{heading}{shown}  … {len(symbols) - len(chosen)} more\n"


def _heading(path: str, outline: Outline) -> str:
    return f"{_shown(path)}{_comment(outline.doc)}\n"


def _line(symbol: Symbol) -> str:
    indent = "  " * (symbol.depth + 1)
    return f"{indent}{symbol.first_line}: {symbol.signature}{_comment(symbol.doc)}\n"


def _comment(doc: str) -> str:
    return f"  # {doc}" if doc else ""


def _shown(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _listing(paths: Sequence[str], room: int) -> str:
    if len(whole := _by_name(paths)) <= room:
        return whole
    depth = next((n for n in (3, 2, 1) if len(_by_count(paths, n)) <= room * 3 // 4), 0)
    room -= len(_by_count(paths, depth))
    # Name as many top files as fit. That can only shorten the counts of the rest.
    named = bisect.bisect(range(1, len(paths)), room, key=lambda n: len(_by_name(paths[:n])))
    return _by_name(paths[:named]) + _by_count(paths[named:], depth)


def _by_name(paths: Sequence[str]) -> str:
    folders = defaultdict(list)
    for path in sorted(paths):
        folder, name = posixpath.split(path)
        folders[folder or "."].append(_shown(name))
    lines = [f"  {_shown(folder)}/: {', '.join(names)}\n" for folder, names in folders.items()]
    return OTHERS + "".join(lines) if paths else ""


def _by_count(paths: Sequence[str], depth: int) -> str:
    counts = Counter("/".join(path.split("/")[:-1][:depth]) or "." for path in paths)
    return FOLDED + "  " + ", ".join(f"{_shown(k)}/ {n}" for k, n in sorted(counts.items())) + "\n"
