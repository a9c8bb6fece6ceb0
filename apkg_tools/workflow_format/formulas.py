"""Checks the templates in a step's values, and notes what they read. Nothing is evaluated."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from jinja2 import TemplateSyntaxError, nodes

from apkg_tools.parsing.findings import Findings, suggest
from apkg_tools.parsing.nodes import child_key
from apkg_tools.workflow_format.definition import Formula, Reference
from apkg_tools.workflow_format.language import Language, is_template, whole_expression

RUN_KEYS = ("id", "started")

_VARIABLES = ("input", "state", "steps", "run")
_SET_BY_JINJA = ("loop", "caller", "varargs", "kwargs")
_OTHER_FILES = (nodes.Extends, nodes.Include, nodes.Import, nodes.FromImport)
_LONGEST_TEMPLATE = 100_000
_LANGUAGE = Language()


class FormulaReader:
    """Reads formulas. `earlier` holds the ids of the steps read so far, and `ids` all of them."""

    def __init__(self, findings: Findings, earlier: Collection[str], ids: Collection[str]) -> None:
        self.findings = findings
        self._earlier = earlier
        self._ids = ids

    def value(self, source: Any, key: str, has_item: bool) -> Formula:
        reads: set[Reference] = set()
        for place, text in self._templates(source, key):
            if template := self._parse(text, place):
                reads |= self._check(template, place, has_item)
        return Formula(source, frozenset(reads))

    def condition(self, text: str, key: str, has_item: bool) -> Formula:
        return replace(self.expression(text, key, has_item), is_condition=True)

    def expression(self, text: str, key: str, has_item: bool) -> Formula:
        """One expression, whose braces may be left out."""
        source = text.strip() if text.lstrip().startswith("{{") else f"{{{{ {text} }}}}"
        template = self._parse(source, key)
        if template is None:
            return Formula(source)
        if whole_expression(template) is None:
            fix = "Write it as one expression with no braces, like `steps.fetch | length > 3`."
            self.findings.error(key, f"there is text around the {{{{ }}}}. {fix}")
        return Formula(source, frozenset(self._check(template, key, has_item)))

    def _templates(self, source: Any, key: str) -> Iterator[tuple[str, str]]:
        if isinstance(source, str) and is_template(source):
            yield key, source
        elif isinstance(source, list):
            for index, item in enumerate(source):
                yield from self._templates(item, f"{key}[{index}]")
        elif isinstance(source, dict):
            for name, item in source.items():
                if is_template(name):
                    fix = "Build the whole mapping in one expression."
                    self.findings.error(key, f"the key {name!r} can't be a template. {fix}")
                yield from self._templates(item, child_key(key, name))

    def _parse(self, text: str, key: str) -> nodes.Template | None:
        if len(text) > _LONGEST_TEMPLATE:
            fix = "Put long text in a workspace file, and `read` it."
            self.findings.error(key, f"over {_LONGEST_TEMPLATE:,} characters long. {fix}")
            return None
        try:
            return _LANGUAGE.parse_template(text)
        except TemplateSyntaxError as error:
            problem = str(error.message).rstrip(".")
            self.findings.error(key, f"not a valid expression: {problem}. {_syntax_fix(text)}")
        except (RecursionError, ValueError, SyntaxError):
            self.findings.error(key, "an expression is too deep, or has a bad number. Simplify it.")
        return None

    def _check(self, template: nodes.Template, key: str, has_item: bool) -> set[Reference]:
        own = {name.name for name in template.find_all(nodes.Name) if name.ctx != "load"}
        own |= {macro.name for macro in template.find_all(nodes.Macro)}
        given = {*_VARIABLES, *(["item"] if has_item else [])}
        reads = set(_references(template))
        problems: list[str | None] = list(_unknown_features(template))
        for name, field in sorted(reads, key=str):
            if name in given and name not in own:
                problems.append(self._problem_with_field(name, field))
            elif name not in {*own, *_LANGUAGE.globals, *_SET_BY_JINJA}:
                problems.append(self._problem_with_name(name))
        # Report a hyphen first: in `steps.fetch-mail`, it is why `mail` looks undefined.
        found = sorted(filter(None, problems), key=lambda text: not text.startswith("a hyphen"))
        if found:
            self.findings.error(key, found[0])
        return {read for read in reads if read[0] in given}

    def _problem_with_name(self, name: str) -> str:
        if name == "item":
            return "`item` is known only inside a loop. Add `for_each` to this step."
        if name in self._ids:
            return f"`{name}` is not defined. Write steps.{name}."
        known = f"Use {', '.join(_VARIABLES)} or item; put quotes around plain text."
        return f"`{name}` is not defined. {suggest(name, _VARIABLES, known)}"

    def _problem_with_field(self, name: str, field: str | None) -> str | None:
        if name == "run" and field not in (None, *RUN_KEYS):
            return f"`run` has no {field!r}. Use run.id or run.started."
        if name != "steps" or field is None or field in self._earlier:
            return None
        if meant := next((id for id in self._earlier if id.startswith(f"{field}-")), None):
            return f"a hyphen means minus here. Write steps['{meant}'], or use _ in the id."
        if field in self._ids:
            return f"the step {field} has not run yet. Move it above this one."
        known = () if self.findings.full else self._earlier
        return f"there is no step {field!r}. {suggest(field, known, 'Name an earlier step.')}"


def _references(node: nodes.Node) -> Iterator[Reference]:
    match node:
        case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(field))):
            yield name, field
        case nodes.Name(name=name, ctx="load"):
            yield name, None
        case _:
            for child in node.iter_child_nodes():
                yield from _references(child)


def _unknown_features(template: nodes.Template) -> Iterator[str]:
    if any(map(template.find, _OTHER_FILES)):
        yield "a template can't load another file. Use a `read` step."
    for kind, known in ((nodes.Filter, _LANGUAGE.filters), (nodes.Test, _LANGUAGE.tests)):
        for use in template.find_all(kind):
            if use.name not in known:
                what = kind.__name__.lower()
                fix = suggest(use.name, known, f"Use one of Jinja2's built-in {what}s.")
                yield f"there is no {what} `{use.name}`. {fix}"


def _syntax_fix(template: str) -> str:
    tags = " ".join(re.findall(r"\{[{%](.*?)(?:[}%]\}|\Z)", template, re.DOTALL))
    code = re.sub(r""""[^"]*"|'[^']*'""", "", tags)  # without its string literals
    if re.search("[\u2018\u2019\u201c\u201d]", code):
        return "Retype the curly quotes as straight ones."
    if re.search(r"&|\|\||!(?!=)", code) and not re.search("['\"]", code):  # no unclosed quote
        return "Write `and`, `or` and `not` as words."
    return "Check its brackets and quotes; put {% raw %}...{% endraw %} around literal braces."
