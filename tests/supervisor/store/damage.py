"""Ways to damage a data folder, and to see that nothing else changed in it."""

import sqlite3
from contextlib import closing

from tests.support.supervisor import write_agent

MANIFEST = """
    name: {name}
    version: {version}
    exports: [{{name: version, handler: "main:version"}}]
"""
MAIN = """
    from par_worker import Context

    def version(ctx: Context) -> str:
        return ctx.agent.version
"""


def deploy(sup, name, version="1"):
    """Returns the folder in which the package is stored."""
    manifest = MANIFEST.format(name=name, version=version)
    status = sup.deploy(write_agent(sup.folder / f"{name}-{version}", manifest, MAIN))
    return package_folder(sup, status)


def package_folder(sup, status):
    return sup.data_dir / "packages" / status["digest"].removeprefix("sha256:")


def overwrite_page(database, table):
    """Fill the table's first page with nonsense, once the log holds no newer copy of it."""
    with closing(sqlite3.connect(database)) as db:
        assert db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0
        (size,) = db.execute("PRAGMA page_size").fetchone()
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (page,) = db.execute(query, (table,)).fetchone()
    with open(database, "r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)


def contents(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
