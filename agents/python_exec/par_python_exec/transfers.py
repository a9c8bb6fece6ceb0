"""Moves files into a session before a call, and brings back what the call made."""

import asyncio
from collections.abc import Mapping

from par_python_exec.folder import FileVersion, Folder
from par_worker import AgentError
from par_worker.files import Binary, decode_file, encode_file

MAX_RETURNED_COUNT = 1000
_INLINE_SCAN_ENTRIES = 64

Returned = tuple[dict[str, str | Binary], list[str]]


class Transfers:
    def __init__(self, folder: Folder, return_limit: int) -> None:
        self._folder = folder
        self._return_limit = return_limit
        self._known: dict[str, FileVersion] = {}

    async def collect(self) -> Returned:
        """The new and changed files, and the names of those that did not fit."""
        if not self._known and self._folder.is_empty():
            return {}, []
        # Most calls change nothing in a small folder. Check that here, to skip the thread.
        listing = self._folder.list(_INLINE_SCAN_ENTRIES)
        if listing.complete and listing.files == self._known:
            return {}, []
        return await asyncio.to_thread(self._collect)

    def upload(self, files: Mapping[str, str | Binary]) -> None:
        """Write files into the session's folder. This blocks, so call it in a thread."""
        try:
            decoded = {path: decode_file(path, content) for path, content in files.items()}
        except ValueError as error:
            raise AgentError("invalid_file", f"files: {error}.", 422) from None
        for path, data in decoded.items():
            try:
                self._folder.write(path, data)
            except OSError as error:
                message = f"Can't write the file {path!r}: {error.strerror}. Use another path."
                raise AgentError("invalid_file", message, 422) from None
        listed = self._folder.list().files
        self._known.update((path, listed[path]) for path in decoded if path in listed)

    def _collect(self) -> Returned:
        before, self._known = self._known, self._folder.list().files
        changed = [path for path, version in self._known.items() if before.get(path) != version]
        files: dict[str, str | Binary] = {}
        omitted = []
        room = self._return_limit
        for path in sorted(changed, key=lambda path: (self._known[path].size, path)):
            if self._known[path].size > room or len(files) >= MAX_RETURNED_COUNT:
                omitted.append(path)
                continue
            try:
                data, size = self._folder.read(path, 0, room)
            except OSError:
                continue
            if size > room:
                omitted.append(path)
            else:
                files[path] = encode_file(data)
                room -= len(data)
        return files, omitted
