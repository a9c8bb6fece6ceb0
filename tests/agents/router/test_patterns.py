import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_router.patterns import compile_pattern, words_of

seeded = settings(derandomize=True, database=None, max_examples=50, deadline=None)
words = st.text("abcé", min_size=1, max_size=3)


@pytest.mark.parametrize(
    ("pattern", "message", "matches"),
    [
        ("class", "A CLASS!", True),
        ("class", "classical subclass", False),
        ("@make ... class", "whip up, quickly, a class", True),
        ("@make ... class", "whip up 1 2 3 4 5 6 7 class", False),
        ("^ why|how", "How so?", True),
        ("^ why|how", "So how?", False),
        ("c++", "in C++.", True),
        ("c++", "vitamin c", False),
    ],
)
def test_patterns(pattern, message, matches):
    found = compile_pattern(pattern, {"make": ["whip up"]}).search(words_of(message))
    assert bool(found) is matches


def test_both_ends_of_a_long_message_are_read():
    read = words_of("first " + "classical " * 9000 + "last").split()
    assert set(read) == {"first", "classical", "last"}


@seeded
@given(words, st.lists(words, max_size=6), st.sampled_from([" ", ", ", "\n", "-"]))
def test_a_word_matches_only_itself(word, message, separator):
    found = compile_pattern(word, {}).search(words_of(separator.join(message)))
    assert bool(found) == (word in message)


@seeded
@given(st.text("a @|.^(*\\[", max_size=10))
def test_any_pattern_is_refused_or_needs_a_word(pattern):
    try:
        compiled = compile_pattern(pattern, {"a": ["a"]})
    except ValueError:
        return
    assert not compiled.search(words_of("unrelated"))
