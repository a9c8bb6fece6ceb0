"""A library that is large enough for a template, and agents that tell how they loaded it."""

from tests.support.supervisor import write_agent
from tests.support.wheels import write_wheel

# `big` has enough modules for a template, and says where and with what it was loaded.
BIG = """
import ctypes, os, posix
from big import {parts}
LOADED_IN, LEVEL = posix.getpid(), os.environ.get("LEVEL")
SEEN = repr(posix.environ) + open("/proc/self/environ").read()
try:
    open({outside!r}).read()
except OSError as error:
    OUTSIDE = error.strerror
print("big is loaded")
"""
PROBE = """
import os, random, resource, socket, sys, tempfile

def evaluate(code: str):
    try:
        return eval(code)
    except OSError as error:
        return error.strerror
"""


def offer_big(folder, libraries):
    """Returns the variables with which a supervisor finds it, and these modules in its wheel."""
    (outside := folder / "outside").write_text("private")
    parts = [f"part{number}" for number in range(120)]
    files = {f"big/{part}.py": "" for part in parts} | libraries
    files["big/__init__.py"] = BIG.format(parts=", ".join(parts), outside=str(outside))
    write_wheel(folder / "wheels", "big", "1", files)
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}/wheels']\n")
    return {"UV_CONFIG_FILE": str(folder / "uv.toml"), "UV_CACHE_DIR": str(folder / "cache")}


def deploy(sup, name, top="import big", more="", version=1):
    exports = "exports: [{name: evaluate, handler: 'main:evaluate'}]"
    manifest = f"name: {name}\nversion: '{version}'\n{exports}\ndependencies: [big]\n{more}"
    sup.deploy(write_agent(sup.folder / name, manifest, f"{top}\n{PROBE}"))


def evaluate(sup, name, code):
    return sup.result(name, "evaluate", {"code": code})


def restart(sup, name):
    """Returns whether it is now a fork, by its library's own word."""
    sup.act(name, "restart")
    return is_fork(sup, name)


def is_fork(sup, name):
    forked = evaluate(sup, name, "big.LOADED_IN != os.getpid()")
    assert forked == sup.status(name)["workers"][0]["forked"]
    return forked
