"""IPython itself, for magics, `!` and `?`. Only a session that uses it pays for importing it."""

import builtins
import subprocess
import sys
import tempfile
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from par_python_exec.program import figures
from par_python_exec.program.values import to_text

_NO_INSTALLS = (
    "Nothing was installed, as a session has no network. Name packages in the call's "
    "`dependencies`. The operator adds them for every session with: "
    "par-supervisor config set python-exec dependencies=NAME"
)


class _Formatter(DisplayFormatter):
    def format(self, obj: object, include: Any = None, exclude: Any = None) -> Any:
        png = figures.render(obj)
        return {"image/png": png} if png else {"text/plain": to_text(obj)}, {}


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, *_: Any, **__: Any) -> None:
        if not figures.send(figures.as_png(data.get("image/png"))):
            print(data.get("text/plain") or next(iter(data.values()), ""))

    def clear_output(self, wait: bool = False) -> None:
        """What has been sent can't be taken back."""


class Shell(InteractiveShell):
    """Works in the notebook's namespace, and adds no names of its own there."""

    # An error that IPython has caught, as `%%capture` and `%run` do. It is the cell's error.
    caught: BaseException | None = None

    @property
    def user_global_ns(self) -> Any:
        return self.user_ns

    def init_user_ns(self) -> None: ...

    def init_sys_modules(self) -> None: ...

    def init_virtualenv(self) -> None: ...

    def init_builtins(self) -> None:
        own = {**vars(builtins)}
        super().init_builtins()  # type: ignore[no-untyped-call]
        vars(builtins).update(own)

    def init_display_formatter(self) -> None:
        self.display_formatter = _Formatter(parent=self)

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        self.caught = exc_tuple[1] if exc_tuple else sys.exception()

    def system(self, cmd: str) -> None:
        """IPython's own needs a terminal device, which the sandbox denies."""
        command = self.var_expand(cmd, depth=1)  # type: ignore[no-untyped-call]
        if command.split()[:2] in (["pip", "install"], ["pip3", "install"]):
            _refuse_install()
            return
        done = subprocess.run(command, shell=True, capture_output=True, errors="replace")
        sys.stdout.write(done.stdout)
        sys.stderr.write(done.stderr)
        self.user_ns["_exit_code"] = done.returncode


def shell_for(namespace: dict[str, Any]) -> Shell:
    """IPython has one shell for each process, which the `direct` executor's sessions share."""
    if not Shell.initialized():
        config = Config({"HistoryManager": {"enabled": False}})
        shell = Shell.instance(
            config=config,
            ipython_dir=tempfile.mkdtemp(prefix="ipython-"),
            colors="nocolor",
            display_pub_class=_Publisher,
            display_page=True,
        )
        shell.register_magic_function(lambda line: None, magic_name="matplotlib")
        for name in ("pip", "conda", "uv"):
            shell.register_magic_function(_refuse_install, magic_name=name)
    shell = Shell.instance()
    shell.user_ns, shell.caught = namespace, None
    shell.ns_table |= {"user_global": namespace, "user_local": namespace}
    return shell


def _refuse_install(line: str = "") -> None:
    print(_NO_INSTALLS, file=sys.stderr)
