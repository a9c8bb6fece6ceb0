"""What `apkg inspect` says about a package."""

import os
import shlex
from pathlib import Path
from typing import Any

from apkg_tools.layout import SIGNATURE_FILE
from apkg_tools.manifest import Export, Manifest
from apkg_tools.manifest.network import describe_network
from apkg_tools.package.archive import file_digest
from apkg_tools.package.signing import find_signer, fingerprint
from apkg_tools.parsing.findings import printable
from apkg_tools.parsing.units import format_size
from apkg_tools.reader import read_manifest

_MOST_FILES_SHOWN = 30


def summarise(package: Path, unpacked: Path) -> dict[str, Any]:
    loaded, signer = read_manifest(unpacked), find_signer(unpacked)
    paths = sorted(path for path in unpacked.rglob("*") if path.is_symlink() or path.is_file())
    return {
        "name": loaded.manifest.name,
        "version": loaded.manifest.version,
        "digest": file_digest(package),
        "size": package.stat().st_size,
        "signed_by": fingerprint(signer) if signer else None,
        "manifest": loaded.manifest.model_dump(mode="json"),
        "files": [_file(path, unpacked) for path in paths if path != unpacked / SIGNATURE_FILE],
        "warnings": loaded.warnings,
    }


def as_table(summary: dict[str, Any]) -> str:
    manifest = Manifest.model_validate(summary["manifest"])
    files = [
        f"{file['path']}  "
        + (f"-> {file['link']}" if "link" in file else format_size(file["size"]))
        for file in summary["files"]
    ]
    if (unshown := len(files) - _MOST_FILES_SHOWN) > 0:
        files[_MOST_FILES_SHOWN:] = [f"and {unshown} more; --json lists all"]
    surfaces = {"command": shlex.join(manifest.command), "entrypoint": manifest.main}
    surfaces["mcp_server"] = shlex.join(manifest.mcp_server)
    surfaces |= {key: getattr(manifest, key) for key in ("app", "grpc", "rest", "ui")}
    rows = {
        "Name": [manifest.name],
        "Version": [manifest.version],
        "Description": manifest.description.splitlines(),
        "Digest": [summary["digest"]],
        "Size": [format_size(summary["size"])],
        "Signed by": [summary["signed_by"] or "nobody"],
        "Exports": [_export(export) for export in manifest.exports],
        "Also serves": [f"{key} ({value})" for key, value in surfaces.items() if value],
        "Python": [manifest.python] if manifest.python else [],
        "Dependencies": [
            *manifest.dependencies,
            *(["as its project's files say"] if manifest.project else []),
        ],
        "Resources": [f"{manifest.resources.cpu:g} CPU, {format_size(manifest.resources.memory)}"],
        "Network": [describe_network(manifest.network)],
        "Model access": [{True: "yes", False: "no", "gateway": "gateway"}[manifest.model]],
        "May call": [", ".join(manifest.calls) or "nobody"],
        "Installs": ["packages from the index, while it runs"] if manifest.installs else [],
        "Secrets": manifest.secrets,
        "Environment": list(manifest.environment),
        "Files": files,
    }
    return "\n".join(
        f"{'' if index else label:<14}{printable(line)}"
        for label, lines in rows.items()
        for index, line in enumerate(lines)
    )


def _file(path: Path, root: Path) -> dict[str, Any]:
    name = path.relative_to(root).as_posix()
    if path.is_symlink():
        return {"path": name, "size": 0, "link": os.readlink(path)}
    return {"path": name, "size": path.stat().st_size}


def _export(export: Export) -> str:
    target = export.handler or f"{export.kind} {export.path or export.service or ''}".strip()
    return f"{export.name} ({target}{', internal' if export.internal else ''})"
