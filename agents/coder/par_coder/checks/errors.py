"""The error for a checker that crashed, so that its silence never passes for a clean result."""

from subprocess import CompletedProcess

from par_worker import AgentError


def checker_failed(tool: str, done: CompletedProcess[str]) -> AgentError:
    return AgentError(
        "checker_failed",
        f"{tool} ended with status {done.returncode} and no verdict. Check the coder's settings "
        f"and resources.memory. It said: {(done.stderr or done.stdout).strip()[-600:]}",
        status=500,
    )
