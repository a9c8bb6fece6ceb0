from collections import Counter


def count(text: str, minimum: int = 1) -> dict[str, int]:
    """How often each word occurs, if at least `minimum` times."""
    counts = Counter(text.lower().split())
    return {word: times for word, times in counts.most_common() if times >= minimum}
