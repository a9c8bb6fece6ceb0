"""One confined process tree: what it may reach, and which handler answers each of its calls."""

import contextlib
import errno
import logging
import threading
from collections.abc import Callable, Iterator

from par_worker.sandbox.broker.connections import Connections
from par_worker.sandbox.broker.files import change_metadata
from par_worker.sandbox.broker.lookups import Lookups
from par_worker.sandbox.broker.moves import Moves
from par_worker.sandbox.broker.network import Network
from par_worker.sandbox.broker.pacing import CpuShare
from par_worker.sandbox.broker.processes import check_targets
from par_worker.sandbox.broker.request import HiddenProcessError, Request, failure
from par_worker.sandbox.filters import MODES_AND_TIMES, MOVES

log = logging.getLogger(__name__)

# Connections under way and open UDP stand-ins, together. Each holds a thread of the supervisor.
_MOST_THREADS = 256


class Tree:
    def __init__(self, folders: list[str], sockets: list[str], network: Network) -> None:
        self._folders = folders
        self._moves = Moves(folders)
        self._share = CpuShare()  # for its own threads
        self._lookups = Lookups(network, self._share)
        connections = Connections(network, sockets)
        # These may wait for long, so each call gets a thread.
        self._slow_handlers: dict[str, Callable[[Request], None]] = {
            "connect": connections.connect,
            "bind": connections.bind,
            "listen": connections.listen,
            "socket": self._lookups.serve_new_socket,
        }
        self._threads = threading.Semaphore(_MOST_THREADS)

    def answer(self, request: Request) -> None:
        with _answering_errors(request):
            if request.call in MODES_AND_TIMES:
                # If it is hidden, do as without a broker: change nothing, so that copying works.
                with contextlib.suppress(HiddenProcessError):
                    change_metadata(request, self._folders)
                request.answer()
            elif request.call in MOVES:
                self._moves.answer(request)
            elif self._lookups.answer(request):
                return
            elif request.call in self._slow_handlers:
                self._start_thread(request)
            else:
                check_targets(request)
                request.let_through()

    def _start_thread(self, request: Request) -> None:
        if not self._threads.acquire(blocking=False):
            raise failure(errno.ENOBUFS)
        try:
            request.detach()
        except OSError:
            self._threads.release()
            raise
        try:
            threading.Thread(target=self._answer_slowly, args=[request], daemon=True).start()
        except RuntimeError:  # the supervisor can have no more threads
            request.answer(errno.ENOBUFS)
            self._finish(request)

    def _answer_slowly(self, request: Request) -> None:
        # A stand-in's thread lasts as long as the socket, and pays for each question instead.
        pace = contextlib.nullcontext() if request.call == "socket" else self._share.spending()
        try:
            with pace, _answering_errors(request):
                request.check_still_waiting()
                self._slow_handlers[request.call](request)
        finally:
            self._finish(request)

    def _finish(self, request: Request) -> None:
        request.close()
        self._threads.release()


@contextlib.contextmanager
def _answering_errors(request: Request) -> Iterator[None]:
    try:
        yield
    except HiddenProcessError:
        request.answer(errno.EACCES)
    except OSError as error:
        request.answer(error.errno or errno.EPERM)
    except Exception:
        request.answer(errno.EPERM)  # never leave the caller waiting
        log.exception("The sandbox's broker could not handle %s", request.call)
