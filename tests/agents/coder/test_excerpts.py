from par_coder.excerpts import Excerpts
from tests.agents.coder.samples import padding

CART = """import math


class Cart:
    def weight(self):
        return 1

    @property
    def discount(self):
        return math.floor(2.5)

    def label(self):
        return "cart"
"""
PROJECT = {**padding(), "shop/cart.py": CART, "notes.md": "Prices are in cents.\n"}


def shown(request, **evidence):
    return "\n".join(Excerpts(PROJECT, 1000).for_request(request, **evidence))


def test_a_small_project_is_shown_whole_and_fenced():
    readme = "```python\nx\n```\n"
    excerpts = Excerpts({"README.md": readme}, 1000)
    assert excerpts.for_request("Anything.") == [f"File README.md:\n````\n{readme}````"]
    assert excerpts.hidden == []


def test_a_definition_comes_with_its_place_and_its_files_imports():
    text = shown("Discounts are too small.")
    assert "File shop/cart.py, lines 8-10 of 13, at Cart.discount:\n```\n    @property\n" in text
    assert "import math" in text and "weight" not in text and "def step" not in text


def test_a_named_file_is_shown_whole():
    assert "Prices are in cents." in shown("Follow notes.md.")
    assert CART in shown("Tidy cart.py")


def test_what_a_failing_test_ran_is_shown_without_a_shared_word():
    assert "def weight" in shown("Broken.", executed=[("shop/cart.py", 5)])


def test_the_budget_holds_when_everything_matches_or_nothing_does():
    for request in ("return int", ""):
        assert 1000 < len(shown(request)) <= 3500


def test_reading_shows_only_what_is_new_and_a_file_may_become_whole():
    excerpts = Excerpts(PROJECT, 1000)
    excerpts.for_request("Discounts are too small.")
    (weight,) = excerpts.read(["shop/cart.py::weight"])
    assert "def weight" in weight and "shop/cart.py" in excerpts.hidden
    rest = "".join(excerpts.read(["Cart"]))
    assert "def label" in rest and "def weight" not in rest
    assert "shop/cart.py" not in excerpts.hidden
    assert excerpts.read(["zebra"]) == ["Nothing more was found."]
