"""A file that is read again when it changes, and whose last good version stays in use."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from apkg_tools.errors import PackageError
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import read_text
from par_wire.disk import write_atomically

T = TypeVar("T")
log = logging.getLogger("par")


class ReloadingFile(Generic[T]):
    """The last good version is also copied to `fallback`, if given, so it survives a restart.

    The path is opened afresh each time: Kubernetes changes a ConfigMap by swapping a link.
    """

    def __init__(
        self, path: Path, parse: Callable[[str, Findings], T], fallback: Path | None = None
    ) -> None:
        self._path = path
        self._parse = parse
        self._fallback = fallback
        self._text: str | None = None
        #: What is wrong with the file, while an earlier version is used in its place.
        self.problem: str | None = None
        try:
            self._load()
        except PackageError as error:
            if fallback is None or not fallback.is_file():
                raise
            findings = Findings(path.name)
            self.value = parse(read_text(fallback, findings), findings)
            self._report_invalid(error)

    def refresh(self) -> T:
        try:
            self._load()
            self.problem = None
        except PackageError as error:
            self._report_invalid(error)
        return self.value

    def _load(self) -> None:
        findings = Findings(self._path.name)
        text = read_text(self._path, findings)
        if text == self._text:
            return
        value = self._parse(text, findings)
        for warning in findings.warnings:
            log.warning("%s", warning)
        if self._fallback:
            write_atomically(self._fallback, text.encode())
        self.value, self._text = value, text

    def _report_invalid(self, error: PackageError) -> None:
        if str(error) != self.problem:
            log.error("%s is not valid, so its last good version is used.\n%s", self._path, error)
        self.problem = str(error)
