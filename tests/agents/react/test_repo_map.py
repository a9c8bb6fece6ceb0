import os
import re

import pytest

from par_react.knowledge import outlines
from par_react.knowledge.cache import Cache
from par_react.knowledge.outlines import outline_files
from par_react.knowledge.repo_map import render_map

SOURCES = {
    "a.py": '''"""Shapes."""
@dataclass
class Circle(Shape):
    """A round shape.

    More."""
    async def area(self, scale: float = 1) -> float:
        # in square metres
        """Its area."""
        def inner(): return BODY
''',
    "A.java": """/** A round shape. */
public class Circle implements Shape {
    /**
     * Its area.
     */
    @Override
    public double area(double scale) { return BODY; }
}
""",
    "a.js": """// A round shape.
export class Circle extends Shape {
  /** Its area. */
  area(scale) { return BODY; }
}
const x = 1; // not a description
export const make = async (radius) => { return BODY; };
exports.draw = function (shape) { return BODY; };
""",
    "a.ts": """/** Anything drawn. */
export interface Shape {
  area(scale: number): number;
}
export function make<T>(radius: T): Shape { return BODY; }
""",
    "a.tsx": "export const View = ({ shape }: Props) => <div>{BODY}</div>;\n",
    "a.go": """package shapes

// Circle is a round shape.
type Circle struct {
\tradius float64
}

// Area is its area.
func (c *Circle) Area(scale float64) float64 { return BODY }
""",
    "a.rs": """/// A round shape.
#[derive(Debug)]
pub struct Circle { radius: f64 }

impl Shape for Circle {
    /// Its area.
    fn area(&self, scale: f64) -> f64 { BODY }
}
""",
}
SKELETONS = [
    """a.py  # Shapes.
  2: class Circle(Shape)  # A round shape.
    7: async def area(self, scale: float = 1) -> float  # Its area.""",
    """A.java
  1: public class Circle implements Shape  # A round shape.
    3: @Override public double area(double scale)  # Its area.""",
    """a.js
  1: export class Circle extends Shape  # A round shape.
    3: area(scale)  # Its area.
  7: export const make = async (radius) =>
  8: exports.draw = function (shape)""",
    """a.ts
  1: export interface Shape  # Anything drawn.
    3: area(scale: number): number
  5: export function make<T>(radius: T): Shape""",
    """a.tsx
  1: export const View = ({ shape }: Props) =>""",
    """a.go
  3: type Circle struct  # Circle is a round shape.
  8: func (c *Circle) Area(scale float64) float64  # Area is its area.""",
    """a.rs
  1: pub struct Circle  # A round shape.
  5: impl Shape for Circle
    6: fn area(&self, scale: f64) -> f64  # Its area.""",
]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return Cache(tmp_path_factory.mktemp("index"))


def many_files(count):
    return {
        f"pkg{n % 7}/sub{n % 3}/module_{n}.py": "".join(
            f"def task_{n}_{k}(value):\n    return value\n" for k in range(10)
        )
        for n in range(count)
    }


def test_shows_classes_signatures_and_docstrings_in_six_languages(cache):
    text = render_map(outline_files(SOURCES, cache), "", 4000)
    assert sorted(re.split(r"\n(?! )", text)) == sorted(SKELETONS)


def test_ranks_by_references_and_by_the_goal(cache):
    files = {
        **{f"use_{n}.py": f"def use_{n}():\n    return open_ledger()\n" for n in range(5)},
        "y.py": 'def send_mail():\n    """Deliver invoices."""\n',
        "z.py": "def open_ledger(): ...\n",
    }
    parsed = outline_files(files, cache)
    assert render_map(parsed, "", 1000).startswith("z.py")
    assert render_map(parsed, "why is no invoice delivered?", 1000).startswith("y.py")
    assert render_map(parsed, "look at use_3.py.", 1000).startswith("use_3.py")


@pytest.mark.parametrize("tokens", [100, 300, 1000, 4000])
def test_fits_its_budget_and_accounts_for_every_file(cache, tokens):
    files = many_files(300)
    text = render_map(outline_files(files, cache), "fix task_217_8", tokens)
    assert len(text) <= tokens * 3.5
    assert "def task_217_8(value)" in text
    named, _, folded = text.partition("counted by folder")
    counted = sum(map(int, re.findall(r"/ (\d+)", folded)))
    assert len(re.findall(r"module_\d+\.py", named)) + counted == len(files)


def test_a_file_with_no_word_of_the_goal_is_still_named(cache):
    files = {**many_files(40), "Makefile": "all:\n", "logo.png": b"\x89PNG"}
    text = render_map(outline_files(files, cache), "fix task_3_3", 600)
    assert all(path.rpartition("/")[2] in text for path in files)


def test_no_odd_file_stops_the_map(cache):
    odd = {
        "broken.py": "def kept():\n    pass\n\nclass (((\n",
        "binary.py": b"\0\xff",
        "nul.py": "\0\0def f(): ...",
        "empty.go": "",
        "deep.js": "[" * 5000 + "]" * 5000,
        "stairs.py": "".join(f"{' ' * n}if x:\n" for n in range(600)) + " " * 600 + 'f"{x}"\n',
        "huge.py": "x = 1\n" * 400_000,
        "minified.js": "function f(){}" * 2000,
        "bom.py": "\ufeffdef año():\r\n    pass\r\n",
        "line\nbreak.txt": "",
        "last.py": "def survivor(): ...\n",
    }
    text = render_map(outline_files(odd, cache), "", 2000)
    assert all(repr(name).strip("'") in text for name in odd)
    assert all(f"def {name}()" in text for name in ("kept", "año", "survivor"))


def test_a_file_that_ends_the_parser_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setitem(outlines.GRAMMAR_BY_SUFFIX, "odd", "a grammar that crashes the child")
    files = {"a.py": "def a(): ...", "b.odd": "?", "c.py": "def c(): ..."}
    parsed = outline_files(files, Cache(tmp_path))
    assert [len(outline.symbols) for outline in parsed.values()] == [1, 0, 1]


def test_only_new_content_is_parsed(tmp_path, monkeypatch):
    files = {"a.py": "def a(): ...", "b.py": "def b(): ..."}
    first = outline_files(files, Cache(tmp_path))
    parsed = []
    parse = outlines._parse
    monkeypatch.setattr(outlines, "_parse", lambda jobs: parsed.extend(jobs) or parse(jobs))

    second = outline_files({"moved.py": files["a.py"], "b.py": "def c(): ..."}, Cache(tmp_path))
    assert parsed == [("python", "def c(): ...")]
    assert second["moved.py"] == first["a.py"]


def test_a_damaged_cache_is_replaced_and_a_full_one_drops_its_oldest(tmp_path):
    cache = Cache(tmp_path, largest_bytes=100_000)
    cache.put({b"a": b"1"})
    next(tmp_path.iterdir()).write_bytes(b"not a database" * 100)
    assert cache.get([b"a"]) == {}

    keys = [bytes([n]) for n in range(40)]
    for key in keys:
        cache.put({key: os.urandom(10_000)})
    kept = cache.get(keys)
    assert keys[-1] in kept
    assert len(kept) <= 10


def test_a_map_fills_its_budget_at_three_and_a_half_bytes_a_token(cache):
    text = render_map(outline_files(many_files(300), cache), "fix task_217_8", 4000)
    assert 4000 * 3 < len(text) <= 4000 * 3.5
