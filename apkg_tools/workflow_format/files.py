"""Which workspace files a workflow may touch."""

STATE_FILE = "state.json"
HISTORY_FILE = "history.log"
OLDER_HISTORY_FILE = "history.log.1"
FOLDERS = ("cache", "reports")


def problem_with_path(path: str, writing: bool) -> str | None:
    """What is wrong with a normalised path, which should be relative to the workspace."""
    top = path.split("/")[0]
    fix = "Give a path like reports/summary.md."
    if top in ("", ".."):
        return f"{path!r} is outside the workspace. {fix}"
    if path in (".", *FOLDERS):
        return f"{path!r} is a folder. {fix}"
    if top.startswith(".") or (writing and top in (STATE_FILE, HISTORY_FILE, OLDER_HISTORY_FILE)):
        return f"{top!r} is kept for PAR's own use. {fix}"
    return None
