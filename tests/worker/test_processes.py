import asyncio

import psutil

from par_worker.processes import PythonProcess


async def test_a_helper_gets_no_key_and_ends_with_its_request(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_API_KEYS", "secret")
    done = await PythonProcess("-c", "import os; print(os.environ)", folder=tmp_path).run()
    assert "PATH" in done.stdout
    assert "secret" not in done.stdout

    program = "import os, time; os.symlink(str(os.getpid()), 'pid'); time.sleep(600)"
    running = asyncio.create_task(PythonProcess("-c", program, folder=tmp_path).run())
    while not (tmp_path / "pid").is_symlink():
        await asyncio.sleep(0.01)
    pid = int((tmp_path / "pid").readlink().name)
    running.cancel()
    async with asyncio.timeout(30):
        while psutil.pid_exists(pid):
            await asyncio.sleep(0.01)


async def test_a_helper_imports_from_absolute_paths_and_never_its_folder(tmp_path, monkeypatch):
    for name in ("given", "inherited"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"from_{name}.py").touch()
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong json')")
    monkeypatch.setenv("PYTHONPATH", f".::{tmp_path / 'inherited'}")
    program = "import json, from_given, from_inherited; print(input())"
    variables = {"PYTHONPATH": str(tmp_path / "given")}
    done = await PythonProcess("-c", program, folder=tmp_path, variables=variables).run("é")
    assert (done.returncode, done.stdout, done.stderr) == (0, "é\n", "")
