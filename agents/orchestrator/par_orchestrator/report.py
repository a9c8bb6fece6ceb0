"""Words a plan and its outcome for a person. No model takes part, so nothing is invented."""

from par_orchestrator.results import as_text, field_of, files_of
from par_orchestrator.schema import Task

# A question may have 32 KB, and a character can take six bytes of JSON.
_QUESTION_CHARACTERS = 5000


def approval_question(plan: list[Task]) -> str:
    """Only the longest lines are cut, so that one long input can't hide the calls after it."""
    lines = [
        f"- {task.id}: {task.agent}.{task.export} {as_text(task.input or {})}"
        if task.agent
        else f"- {task.id}: no agent can do this: {' '.join(task.goal.split())}"
        for task in plan
    ]
    room, most = _QUESTION_CHARACTERS, _QUESTION_CHARACTERS
    for position, length in enumerate(sorted(map(len, lines))):
        most = room // (len(lines) - position)
        if length > most:
            break
        room -= length
    shown = [as_text(line, most) for line in lines]
    if shown != lines:
        shown.append("The lines that end in … are cut short: see the run's steps.")
    return "\n".join(["Carry out this plan?", *shown])


def answer(tasks: list[Task], ending: str) -> str:
    last = max((task.plan for task in tasks), default=0)
    left = [task for task in tasks if task.state != "done"]
    sections = {
        "Done": [_done(task) for task in tasks if task.state == "done"],
        "Not done": [_left(task) for task in left if task.plan == last],
        "Failed, and planned again": [
            _left(task) for task in left if task.plan < last and task.state == "failed"
        ],
    }
    parts = ["\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join(filter(None, [*parts, ending]))


def _done(task: Task) -> str:
    output, sources = task.output, field_of(task.output, "sources")
    text = field_of(output, "answer") or field_of(output, "text")
    lines = [as_text(text or ", ".join(files_of([task])) or output, 10_000)]
    if isinstance(sources, list):
        urls = (as_text(field_of(source, "url") or source, 500) for source in sources)
        lines += [f"Source: {url}" for url in dict.fromkeys(urls)]
    if unsupported := field_of(output, "unsupported"):
        lines.append(f"Unsupported: {as_text(unsupported, 2000)}")
    return "\n".join([f"- {task.goal}", *lines]).replace("\n", "\n  ")


def _left(task: Task) -> str:
    return f"- {task.goal} ({task.state})" + (f": {task.error}" if task.error else "")
