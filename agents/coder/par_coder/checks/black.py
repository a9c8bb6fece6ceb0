"""black: formats the files, and reports what it could not format."""

import json
from collections.abc import Mapping
from pathlib import Path

from par_coder.findings import Finding, checker_failed
from par_worker.processes import PythonProcess


async def format_files(
    files: Mapping[str, str], originals: Mapping[str, str]
) -> tuple[dict[str, str], list[Finding]]:
    work = {name: (code, originals.get(name)) for name, code in files.items()}
    program = Path(__file__).with_name("black_program.py")
    done = await PythonProcess(str(program)).run(json.dumps(work))
    if done.returncode != 0:
        raise checker_failed("black", done)
    formatted, errors = json.loads(done.stdout)
    findings = [Finding(check="black", filename=name, message=why) for name, why in errors.items()]
    return {**files, **formatted}, findings
