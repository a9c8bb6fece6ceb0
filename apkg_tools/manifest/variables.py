"""`${NAME}` and `${NAME:-default}` in an agent's environment."""

import re
from collections.abc import Mapping

from apkg_tools.errors import PackageError

# A default may hold one further level of braces: ${A:-${B}}, or a flat JSON object.
_PLACEHOLDER = re.compile(
    r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*+)(?::-(?P<default>(?:[^{}]|\{[^{}]*+\})*+))?\}", re.ASCII
)
_WHEN_SUPERVISED = "Store it with `par-supervisor secret set`, serve with `--pass-env {name}`"


def fill_variables(
    environment: Mapping[str, str], values: Mapping[str, str], how_to_set: str = _WHEN_SUPERVISED
) -> dict[str, str]:
    """The environment with its placeholders filled. `$${` stands for a literal `${`."""
    filled = {}
    problems = []
    for key, text in environment.items():
        unset: list[str] = []
        filled[key] = _fill(text, values, unset)
        problems += [
            f"environment.{key}: {name} is not set. {how_to_set.format(name=name)}, "
            f"or give a default: ${{{name}:-value}}."
            for name in dict.fromkeys(unset)
        ]
    if problems:
        raise PackageError("\n".join(problems))
    return filled


def has_malformed_placeholder(text: str) -> bool:
    return "${" in _PLACEHOLDER.sub("", text)


def _fill(text: str, values: Mapping[str, str], unset: list[str]) -> str:
    def value_of(placeholder: re.Match[str]) -> str:
        name, default = placeholder["name"], placeholder["default"]
        if name is None:
            return "${"
        if default is not None:  # as in a shell, an empty value takes the default too
            return values.get(name) or _fill(default, values, unset)
        if name not in values:
            unset.append(name)
        return values.get(name, "")

    return _PLACEHOLDER.sub(value_of, text)
