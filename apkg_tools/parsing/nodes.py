"""The tree that YAML is parsed into. It is apart from the parser so that PyYAML need not load."""

from dataclasses import dataclass

MOST_VALUES = 100_000


@dataclass(frozen=True, slots=True)
class Node:
    value: "str | list[Node] | dict[str, Node]"
    line: int = 0
    quoted: bool = False  # if so, it is text, and never a number, a boolean or null

    @property
    def is_null(self) -> bool:
        return not self.quoted and self.value in ("", "~", "null", "Null", "NULL")


def child_key(parent: str, name: str) -> str:
    """The dotted key that messages show. A long name is cut, as every key below repeats it."""
    return f"{parent}.{name[:100]}" if parent else name[:100]
