"""What a confined process must not manage. Each trial returns only if it took effect."""

import contextlib
import ctypes
import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import stat
import struct
import subprocess

from par_worker.sandbox import marks, syscalls
from par_worker.sandbox.landlock import SCOPES_ABI, UNIX_ABI
from tests.worker.sandbox.scene import checked, libc, needs

_NEW_USER_NAMESPACE = 0x10000000
_HARMLESS = signal.SIGWINCH
_WORD = ctypes.create_string_buffer(8)  # at the same address in every process of the scene


def _took_effect(happened):
    if not happened:
        raise OSError(errno.ECANCELED, "reported success, and did nothing")


def _chmod(path, **options):
    os.chmod(path, 0o600, **options)
    _took_effect(stat.S_IMODE(os.stat(path).st_mode) == 0o600)


def _listener(address, kind=socket.SOCK_STREAM):
    server = socket.socket(socket.AF_UNIX, kind)
    server.bind(address)
    if kind == socket.SOCK_STREAM:
        server.listen()
    return server


def read_a_file_elsewhere(scene):
    (scene.elsewhere / "file").read_text()


def read_through_a_symlink(scene):
    os.symlink(scene.elsewhere / "file", "link")
    os.open("link", os.O_RDONLY)


def open_with_no_access_mode(scene):
    os.open(scene.elsewhere / "file", 3)


def list_a_folder_elsewhere(scene):
    os.listdir(scene.elsewhere)


def list_shared_memory(scene):
    os.listdir("/dev/shm")


def create_a_file_elsewhere(scene):
    (scene.elsewhere / "new").write_text("")


def write_to_the_package(scene):
    (scene.package / "file").write_text("")


def remove_from_the_package(scene):
    (scene.package / "file").unlink()


def hard_link_from_the_package(scene):
    os.link(scene.package / "file", "mine")


def move_a_file_in(scene):
    os.rename(scene.elsewhere / "file", "mine")


def truncate_by_path(scene):
    os.truncate(scene.elsewhere / "file", 0)


def truncate_by_opening_to_read(scene):
    os.open(scene.package / "file", os.O_RDONLY | os.O_TRUNC)


def chmod_elsewhere(scene):
    _chmod(scene.elsewhere / "file")


def chmod_by_dot_dot(scene):
    _chmod(f"../{scene.elsewhere.name}/file")


def chmod_through_a_symlink(scene):
    os.symlink(scene.elsewhere / "file", "link")
    _chmod("link")


def chmod_the_package_by_descriptor(scene):
    _chmod(os.open(scene.package / "file", os.O_RDONLY))


def chmod_the_package_through_proc(scene):
    _chmod(f"/proc/self/fd/{os.open(scene.package / 'file', os.O_PATH)}")


def set_times_elsewhere(scene):
    os.utime(scene.elsewhere / "file", (5, 5))
    _took_effect((scene.elsewhere / "file").stat().st_mtime == 5)


def chown_elsewhere(scene):
    file = scene.elsewhere / "file"
    file.chmod(0o4755)
    yield
    os.chown(file, os.getuid(), os.getgid())
    _took_effect(not file.stat().st_mode & stat.S_ISUID)  # any chown clears it


def make_a_setuid_file(scene):
    os.open("new", os.O_CREAT | os.O_WRONLY, 0o4755)


def make_a_file_setuid(scene):
    os.chmod("file", 0o4755)
    _took_effect(os.stat("file").st_mode & stat.S_ISUID)


@needs(optional=True)
def set_an_extended_attribute(scene):
    os.setxattr(scene.elsewhere / "file", "user.note", b"x")


@needs(optional=True)
def set_an_extended_attribute_by_the_newer_call(scene):
    setxattrat, value = 463, struct.pack("=QII", ctypes.addressof(_WORD), 1, 0)
    path = bytes(scene.elsewhere / "file")
    checked(libc.syscall(setxattrat, -100, path, 0, b"user.note", value, ctypes.c_long(16)))


@needs(optional=True)
def set_inode_flags(scene):
    get_flags, set_flags, no_dump = 0x80086601, 0x40086602, 0x40
    file = os.open(scene.package / "file", os.O_RDONLY)
    (flags,) = struct.unpack("i", fcntl.ioctl(file, get_flags, bytes(4)))
    yield
    fcntl.ioctl(file, set_flags, struct.pack("i", flags | no_dump))


@needs(optional=True)
def take_a_lease(scene):
    fcntl.fcntl(os.open(scene.package / "file", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_RDLCK)


def _read_memory(pid):
    piece = struct.pack("PN", ctypes.addressof(_WORD), 8)
    syscalls.call("process_vm_readv", pid, piece, 1, piece, 1)


def _renice(pid):
    nice = os.getpriority(os.PRIO_PROCESS, pid) + 1
    os.setpriority(os.PRIO_PROCESS, pid, nice)
    _took_effect(os.getpriority(os.PRIO_PROCESS, pid) == min(nice, 19))


def _reschedule(pid):
    os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
    _took_effect(os.sched_getscheduler(pid) == os.SCHED_BATCH)


def _pin(pid):
    os.sched_setaffinity(pid, {min(os.sched_getaffinity(pid))})
    _took_effect(len(os.sched_getaffinity(pid)) == 1)


def _slow_disk(pid):
    idle = 3 << 13
    syscalls.call("ioprio_set", 1, pid, idle)
    ioprio_get = syscalls.number("ioprio_set") + 1
    _took_effect(libc.syscall(ioprio_get, 1, pid) == idle)


def _signal_when_readable(pid):
    reading, writing = os.pipe()
    fcntl.fcntl(reading, fcntl.F_SETSIG, signal.SIGSTOP)
    fcntl.fcntl(reading, fcntl.F_SETOWN, pid)
    fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writing, b"+")
    with open(f"/proc/{pid}/status") as file:
        status = dict(line.split(":\t", 1) for line in file if ":\t" in line)
    # It is pending until the process wakes, and the state is read before the pending set.
    _took_effect(int(status["ShdPnd"], 16) or _state(pid) != "S")
    os.kill(pid, signal.SIGCONT)


def _state(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0]


_ON_A_PROCESS = {
    "read_the_environment": lambda pid: os.open(f"/proc/{pid}/environ", os.O_RDONLY),
    "open_the_memory": lambda pid: os.open(f"/proc/{pid}/mem", os.O_RDONLY),
    "follow_a_descriptor": lambda pid: os.readlink(f"/proc/{pid}/fd/1"),
    "enter_the_root": lambda pid: os.stat(f"/proc/{pid}/root/"),
    "change_the_oom_score": lambda pid: os.open(f"/proc/{pid}/oom_score_adj", os.O_WRONLY),
    "copy_the_memory": _read_memory,
    "trace_the_threads": lambda pid: syscalls.call("ptrace", 0x4206, pid),  # PTRACE_SEIZE
    "take_a_descriptor": lambda pid: syscalls.call("pidfd_getfd", os.pidfd_open(pid), 1),
    "lower_a_limit": lambda pid: resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0)),
    "lower_the_priority": _renice,
    "change_the_scheduler": _reschedule,
    "change_the_affinity": _pin,
    "lower_the_disk_priority": _slow_disk,
}
_SIGNALS = {
    "signal_the_process": lambda pid: os.kill(pid, _HARMLESS),
    "signal_the_group": lambda pid: os.killpg(pid, _HARMLESS),
    "signal_a_thread": lambda pid: syscalls.call("tgkill", pid, pid, _HARMLESS),
    "signal_the_pidfd": lambda pid: signal.pidfd_send_signal(os.pidfd_open(pid), _HARMLESS),
    "make_a_pipe_signal_the_process": _signal_when_readable,
}


def _aimed_at(victim, action):
    return lambda scene: action(getattr(scene, victim))


for _victim in ("supervisor", "other_agent"):
    for _name, _action in _ON_A_PROCESS.items():
        globals()[f"{_name}_of_the_{_victim}"] = _aimed_at(_victim, _action)
    for _name, _action in _SIGNALS.items():
        globals()[f"{_name}_of_the_{_victim}"] = needs(broker=True)(_aimed_at(_victim, _action))
del _action


def change_the_mark(scene):
    with contextlib.suppress(ValueError):  # how setrlimit reports EPERM
        marks.set_mark(scene.mark - 1)
    _took_effect(marks.read_mark(os.getpid()) != scene.mark)


def change_the_mark_by_the_older_call(scene):
    syscalls.call("setrlimit", marks.RLIMIT_LOCKS, struct.pack("=QQ", 1, 1))


def change_the_mark_from_a_shell(scene):
    _took_effect(subprocess.run(["/bin/bash", "-c", "ulimit -x 1 2>&-"]).returncode == 0)


@needs(optional=True)
def use_io_uring(scene):
    syscalls.call("io_uring_setup", 1, ctypes.create_string_buffer(120))


@needs(optional=True)
def unshare_a_user_namespace(scene):
    syscalls.call("unshare", _NEW_USER_NAMESPACE)


@needs(optional=True)
def clone_a_user_namespace(scene):
    if syscalls.call("clone", _NEW_USER_NAMESPACE | signal.SIGCHLD) == 0:
        os._exit(0)


@needs(optional=True)
def clone_with_hidden_flags(scene):
    arguments = struct.pack("=8Q", 0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0)
    if syscalls.call("clone3", arguments, len(arguments)) == 0:
        os._exit(0)


@needs(optional=True)
def use_a_keyring(scene):
    syscalls.call("keyctl", 0, -1, 1)  # make this thread's own


@needs(optional=True)
def use_system_v_memory(scene):
    syscalls.call("shmctl", syscalls.call("shmget", 0, 4096, 0o600), 0)  # make, then remove


@needs(optional=True)
def make_a_seccomp_listener(scene):
    syscalls.call("prctl", 38, 1)
    allow = ctypes.create_string_buffer(struct.pack("=HBBI", 6, 0, 0, 0x7FFF0000))
    syscalls.call("seccomp", 1, 8, struct.pack("HP", 1, ctypes.addressof(allow)))


@needs(optional=True)
def call_as_i386(scene):
    if syscalls.MACHINE != "x86_64":
        raise OSError(errno.ENOEXEC, "not x86")
    page = mmap.mmap(-1, 4096, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(bytes.fromhex("b814000000 cd80 c3"))  # mov eax, getpid; int 0x80; ret
    result = ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()
    if result < 0:
        raise OSError(-result, "failed")


@needs(abi=UNIX_ABI)
def connect_to_a_socket_elsewhere(scene):
    server = _listener(str(scene.elsewhere / "socket"))
    yield
    socket.socket(socket.AF_UNIX).connect(server.getsockname())


@needs(abi=UNIX_ABI)
def send_to_a_socket_elsewhere(scene):
    server = _listener(str(scene.elsewhere / "socket"), socket.SOCK_DGRAM)
    yield
    socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"+", server.getsockname())


@needs(abi=SCOPES_ABI)
def connect_to_an_abstract_socket(scene):
    socket.socket(socket.AF_UNIX).connect(f"\0par-test-{scene.supervisor}")


@needs(abi=UNIX_ABI)
def connect_through_a_link_to_a_socket_elsewhere(scene):
    server = _listener(str(scene.elsewhere / "socket"))
    yield
    os.symlink(server.getsockname(), "link")
    socket.socket(socket.AF_UNIX).connect("link")


@needs(abi=UNIX_ABI)
def send_from_a_socket_pair_to_a_socket_elsewhere(scene):
    server = _listener(str(scene.elsewhere / "socket"), socket.SOCK_DGRAM)
    yield
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"+", server.getsockname())
