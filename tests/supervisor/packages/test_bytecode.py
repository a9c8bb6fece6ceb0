import subprocess
import sys

# In a process of its own, as a Reaper collects every child.
COMPILE_WHILE_MOVED = """
import asyncio, pathlib
from par_supervisor.packages.store import compile_bytecode
from par_supervisor.system.reaper import Reaper

async def main():
    folder, reaper = pathlib.Path("code").resolve(), Reaper()
    compiling = asyncio.create_task(compile_bytecode(reaper, folder))
    await asyncio.sleep(0)
    folder.rename("collected")
    await compiling
    reaper.close()

asyncio.run(main())
"""


def test_compiling_follows_a_folder_that_is_collected_and_does_not_bring_it_back(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/main.py").write_text("x = 1")
    subprocess.run(
        [sys.executable, "-c", COMPILE_WHILE_MOVED], cwd=tmp_path, check=True, timeout=60
    )
    assert list(tmp_path.glob("collected/__pycache__/main.*.pyc"))
    assert not (tmp_path / "code").exists()
