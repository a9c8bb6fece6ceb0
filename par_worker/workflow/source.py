"""A file that is read again when it changes, and whose last good version stays in use."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from apkg_tools.errors import PackageError
from apkg_tools.findings import Findings
from apkg_tools.text_files import read_text
from par_worker.state import write_atomically

T = TypeVar("T")
log = logging.getLogger("par")


class Reloading(Generic[T]):
    """With `spare`, a copy there lets the last good version outlive the process too.

    The path is opened afresh each time: Kubernetes changes a ConfigMap by swapping a link.
    """

    def __init__(
        self, path: Path, parse: Callable[[str, Findings], T], spare: Path | None = None
    ) -> None:
        self._path = path
        self._parse = parse
        self._spare = spare
        self._text: str | None = None
        #: Why the file as it is now is not in use.
        self.problem: str | None = None
        try:
            self._load()
        except PackageError as error:
            if spare is None or not spare.is_file():
                raise
            findings = Findings(path.name)
            self.value = parse(read_text(spare, findings), findings)
            self._refuse(error)

    def refresh(self) -> T:
        try:
            self._load()
            self.problem = None
        except PackageError as error:
            self._refuse(error)
        return self.value

    def _load(self) -> None:
        findings = Findings(self._path.name)
        text = read_text(self._path, findings)
        if text == self._text:
            return
        value = self._parse(text, findings)
        for warning in findings.warnings:
            log.warning("%s", warning)
        if self._spare:
            write_atomically(self._spare, text.encode())
        self.value, self._text = value, text

    def _refuse(self, error: PackageError) -> None:
        if str(error) != self.problem:
            log.error("%s is not valid, so its last good version is used.\n%s", self._path, error)
        self.problem = str(error)
