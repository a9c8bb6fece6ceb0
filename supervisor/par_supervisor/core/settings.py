"""What `par-supervisor serve` can be told. Each field is a flag and a PAR_* variable."""

import ipaddress
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from apkg_tools.package.contents import ArchiveLimits
from par_supervisor.core.pod import Pod
from par_wire.spec import GRPC_PORT_OFFSET, CallLimits


def default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "par"


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    grpc_port: int | None = None
    data_dir: Path = field(default_factory=default_data_dir)
    worker_port_base: int = 8001
    packages: tuple[str, ...] = ()
    bundled: str = "all"
    log_format: str = "text"

    require_auth: bool = False
    isolation: str = "auto"
    tls_cert: Path | None = None
    tls_key: Path | None = None
    public_url: str | None = None
    allowed_host: tuple[str, ...] = ()
    trust_key: tuple[Path, ...] = ()
    pass_env: tuple[str, ...] = ()
    allow_source_builds: bool = False
    pod: Pod | None = None

    max_body: int = CallLimits.body
    max_body_memory: int = 4 * CallLimits.body
    max_in_flight: int = CallLimits.in_flight
    max_call_depth: int = CallLimits.call_depth
    max_package: int = ArchiveLimits.packed
    max_unpacked: int = ArchiveLimits.unpacked
    max_files: int = ArchiveLimits.files
    max_manifest: int = ArchiveLimits.manifest
    max_log: int = 10 * 2**20

    start_timeout: float = 60.0
    wait_timeout: float = 60.0
    drain_timeout: float = 30.0
    upgrade_timeout: float = 3600.0
    client_timeout: float = 60.0
    hang_grace: float = 10.0
    max_restarts: int = 10
    restart_window: float = 300.0
    max_backoff: float = 10.0

    max_concurrent_runs: int = 16
    max_queued_runs: int = 10_000
    max_run_events: int = 16 * 2**20
    max_stored_runs: int = 100_000
    max_run_storage: int = 4 * 2**30
    run_retention: float = 30 * 86400.0
    cancel_grace: float = 5.0
    run_retries: int = 3
    retry_delay: float = 1.0

    @property
    def public_grpc_port(self) -> int:
        return self.grpc_port or self.port + GRPC_PORT_OFFSET

    @property
    def open_mode(self) -> bool:
        """Whether agents can be called with no token."""
        return is_loopback(self.host) and not self.require_auth

    @property
    def local_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{'https' if self.tls_cert else 'http'}://{authority(host, self.port)}"

    @property
    def call_limits(self) -> CallLimits:
        return CallLimits(self.max_body, self.max_in_flight, self.max_call_depth)

    @property
    def archive_limits(self) -> ArchiveLimits:
        return ArchiveLimits(self.max_package, self.max_unpacked, self.max_files, self.max_manifest)


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_web_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
