"""Recall at 5 on HumanEval (Chen et al., 2021; MIT licence), whose tasks people wrote."""

import ast
from pathlib import Path
from typing import NamedTuple

from benchmarks.coder.humaneval import PROBLEMS, read_problems
from benchmarks.harness.figures import Figure, Target
from par_memory.store import Store
from par_worker.search import Embedder, Embedding


class Task(NamedTuple):
    name: str  # the function's, as words
    description: str  # its docstring, up to the first blank line or example
    code: str  # its solution, without the docstring


def read_tasks() -> list[Task]:
    tasks = []
    for problem in read_problems(PROBLEMS):
        name = problem["entry_point"]
        module = ast.parse(problem["prompt"] + problem["canonical_solution"])
        function = next(it for it in module.body if getattr(it, "name", "") == name)
        assert isinstance(function, ast.FunctionDef)
        docstring = next(it for it in function.body if isinstance(it, ast.Expr))
        function.body.remove(docstring)
        paragraph = ast.literal_eval(docstring.value).strip().split("\n\n")[0].split(">>>")[0]
        description = " ".join(paragraph.split())
        tasks.append(Task(name.replace("_", " "), description, ast.unparse(function)))
    return tasks


def recall_at_5(title: str, pairs: list[tuple[str, str]], embedder: Embedder, file: Path) -> Figure:
    """Stores the second text of each pair, and asks with the first."""
    store = Store(file)
    store.add({str(at): (text, {}) for at, (_, text) in enumerate(pairs)})
    texts = store.unembedded(embedder.name, len(pairs))
    vectors = embedder.embed(list(texts.values()))
    store.set_vectors(embedder.name, dict(zip(texts, vectors, strict=True)))
    found = dict.fromkeys(("default", "keywords", "embeddings"), 0)
    for at, (query, _) in enumerate(pairs):
        embedding = Embedding(embedder.name, embedder.embed([query])[0])
        methods = zip(found, (query, query, ""), (embedding, None, embedding), strict=True)
        for method, words, meaning in methods:
            found[method] += str(at) in [each.id for each in store.search(words, 5, meaning, {})]
    return Figure(
        file.stem,
        f"Recall at 5: {title}",
        f"of {len(pairs)}",
        {method: [count] for method, count in found.items()},
        [Target("at least", 1, "keywords"), Target("at least", 1, "embeddings")],
        better="higher",
    )
