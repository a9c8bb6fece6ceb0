"""For each language: which syntax nodes define something, and which refer to something."""

import importlib
from functools import cache
from typing import NamedTuple

from tree_sitter import Language, Parser, Query


class Rules(NamedTuple):
    package: str
    containers: str  # definitions whose members are shown too
    leaves: str
    references: str
    extra_patterns: str = ""
    loader: str = "language"


_FUNCTION_VALUE = "[(arrow_function) (function_expression) (generator_function)]"
_SCRIPT_LEAVES = "function_declaration generator_function_declaration method_definition"
_SCRIPT_REFERENCES = "identifier property_identifier shorthand_property_identifier_pattern"
_SCRIPT_PATTERNS = f"""
    (variable_declarator name: (identifier) value: {_FUNCTION_VALUE}) @leaf
    (pair key: (property_identifier) value: {_FUNCTION_VALUE}) @leaf
    (assignment_expression left: (member_expression) right: {_FUNCTION_VALUE}) @leaf
    (export_statement value: {_FUNCTION_VALUE} @leaf)
"""
_TYPESCRIPT = Rules(
    "tree_sitter_typescript",
    "class_declaration abstract_class_declaration class interface_declaration internal_module",
    f"{_SCRIPT_LEAVES} function_signature method_signature abstract_method_signature "
    "type_alias_declaration enum_declaration",
    f"{_SCRIPT_REFERENCES} type_identifier",
    f"{_SCRIPT_PATTERNS} (public_field_definition value: {_FUNCTION_VALUE}) @leaf",
    loader="language_typescript",
)

RULES = {
    "python": Rules("tree_sitter_python", "class_definition", "function_definition", "identifier"),
    "java": Rules(
        "tree_sitter_java",
        "class_declaration interface_declaration enum_declaration record_declaration "
        "annotation_type_declaration",
        "method_declaration constructor_declaration",
        "identifier type_identifier",
    ),
    "javascript": Rules(
        "tree_sitter_javascript",
        "class_declaration class",
        _SCRIPT_LEAVES,
        _SCRIPT_REFERENCES,
        f"{_SCRIPT_PATTERNS} (field_definition value: {_FUNCTION_VALUE}) @leaf",
    ),
    "typescript": _TYPESCRIPT,
    "tsx": _TYPESCRIPT._replace(loader="language_tsx"),
    "go": Rules(
        "tree_sitter_go",
        "type_spec",
        "function_declaration method_declaration method_elem type_alias",
        "identifier type_identifier field_identifier",
    ),
    "rust": Rules(
        "tree_sitter_rust",
        "impl_item trait_item mod_item",
        "function_item function_signature_item struct_item enum_item union_item type_item "
        "macro_definition",
        "identifier type_identifier field_identifier",
    ),
}


@cache
def load(grammar: str) -> tuple[Parser, Query]:
    rules = RULES[grammar]
    language = Language(getattr(importlib.import_module(rules.package), rules.loader)())
    captures = {"container": rules.containers, "leaf": rules.leaves, "reference": rules.references}
    patterns = [f"({kind}) @{name}" for name, kinds in captures.items() for kind in kinds.split()]
    return Parser(language), Query(language, "\n".join([*patterns, rules.extra_patterns]))
