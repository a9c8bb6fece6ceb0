"""`${NAME}` and `${NAME:-default}` in an agent's environment."""

import re
from collections.abc import Callable, Mapping

from apkg_tools.errors import PackageError

# A default may hold one further level of braces: ${A:-${B}}, or a flat JSON object.
_PLACEHOLDER = re.compile(
    r"\$\$\{|\$\{(?P<name>[A-Za-z_]\w*+)(?::-(?P<default>(?:[^{}]|\{[^{}]*+\})*+))?\}", re.ASCII
)
_WHEN_SUPERVISED = "Store it with `par-supervisor secret set`, serve with `--pass-env {name}`"
_DEEPEST = 32
_LONGEST = 128 * 2**10  # Linux passes no longer variable to a program.


def fill_variables(
    environment: Mapping[str, str],
    values: Mapping[str, str],
    how_to_set: str = _WHEN_SUPERVISED,
    defaults: Mapping[str, str] = {},
) -> dict[str, str]:
    """The environment with its placeholders filled. `$${` stands for a literal `${`.

    A name is looked up in `values`, then among the environment's other variables, and then in
    `defaults`, which has what PAR sets.
    """
    filled: dict[str, str] = {}
    under_way: list[str] = []
    problems: list[str] = []

    def look_up(name: str) -> str | None:
        if name in values:
            return values[name]
        return fill(name) if name in environment and name not in under_way else defaults.get(name)

    def fill(key: str) -> str:
        if key not in filled:
            if len(under_way) == _DEEPEST:
                problem = f"variables refer to each other over {_DEEPEST} deep. Write a value out."
                raise PackageError(f"environment.{key}: {problem}")
            under_way.append(key)
            unset: list[str] = []
            filled[key] = _fill(key, environment[key], look_up, unset)
            under_way.pop()
            problems.extend(
                f"environment.{key}: {name} is not set. {how_to_set.format(name=name)}, "
                f"or give a default: ${{{name}:-value}}."
                for name in dict.fromkeys(unset)
            )
        return filled[key]

    result = {key: fill(key) for key in environment}
    if problems:
        raise PackageError("\n".join(problems))
    return result


def has_malformed_placeholder(text: str) -> bool:
    return "${" in _PLACEHOLDER.sub("", text)


def _fill(key: str, text: str, look_up: Callable[[str], str | None], unset: list[str]) -> str:
    size = 0

    def value_of(placeholder: re.Match[str]) -> str:
        nonlocal size
        name, default = placeholder["name"], placeholder["default"]
        if name is None:
            return "${"
        value = look_up(name)
        if not value and default is not None:  # as in a shell, an empty value takes the default too
            value = _fill(key, default, look_up, unset)
        if value is None:
            unset.append(name)
            return ""
        if (size := size + len(value)) > _LONGEST:
            problem = f"it fills to over {_LONGEST:,} characters. Keep large values in a file."
            raise PackageError(f"environment.{key}: {problem}")
        return value

    return _PLACEHOLDER.sub(value_of, text)
