"""What `par-supervisor serve` can be told. Each field is a flag and a PAR_* variable."""
# ruff: noqa: RUF009  (`flag` returns a dataclass field, not a shared default)

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import click

from apkg_tools.local_supervisor import default_data_dir
from apkg_tools.manifest.network import Block, Host
from apkg_tools.package.contents import ArchiveLimits
from par_supervisor.core.callback_hosts import CallbackHost
from par_supervisor.core.flags import (
    BLOCKS,
    COUNT,
    FILE,
    FOLDER,
    HOSTS,
    LISTED,
    NETWORK_HOSTS,
    PORT,
    RATE,
    SIZE,
    TIME,
    Parsed,
    flag,
)
from par_supervisor.core.pod import Pod, parse_pod
from par_supervisor.core.rates import Rate
from par_wire.spec import GRPC_PORT_OFFSET, CallLimits


def _domain(text: str) -> str:
    domain = text.strip().lower().removeprefix("*").strip(".")
    if not re.fullmatch(r"([a-z0-9-]+\.)*[a-z][a-z0-9-]*", domain):
        raise ValueError("write a domain with no scheme or port, like agents.example.com.")
    return domain


@dataclass(frozen=True)
class Settings:
    host: str = flag(
        str,
        "127.0.0.1",
        "The address to listen on. On any but loopback, every call needs a token.",
        metavar="ADDRESS",
    )
    port: int = flag(PORT, 8000, "The public HTTP port.")
    grpc_port: int | None = flag(PORT, None, "The public gRPC port.  [default: PORT+10000]")
    data_dir: Path = flag(FOLDER, default_data_dir, "Where everything is kept.")
    worker_port_base: int = flag(
        click.IntRange(1, 65535 - GRPC_PORT_OFFSET),
        8001,
        "Workers take HTTP ports from here up, and gRPC ports 10000 above.",
        metavar="PORT",
    )
    packages: tuple[str, ...] = flag(
        LISTED,
        (),
        "A package, agent folder, folder of either, or URL. Files are watched.",
        metavar="FILE|DIR|URL",
    )
    bundled: str = flag(
        str, "all", "The shipped agents to serve: all, none, or NAME,NAME.", metavar="NAMES"
    )
    log_format: str = flag(
        click.Choice(["text", "json"]),
        "text",
        "With json, the log also has each call and all that agents print, with request ids.",
    )
    no_history: bool = flag(bool, False, "Keep no history of use, and no recent requests.")

    require_auth: bool = flag(bool, False, "Ask for a token on loopback too.")
    isolation: str = flag(
        click.Choice(["strict", "auto", "best-effort"]),
        "auto",
        "Where the kernel can't confine: start no worker; warn, and refuse interpreter code; "
        "or run all.",
    )
    tls_cert: Path | None = flag(FILE, None, "A PEM certificate chain for both public ports.")
    tls_key: Path | None = flag(FILE, None, "The certificate's private key.")
    secrets_key_file: Path | None = flag(
        FILE, None, "The key that encrypts agents' secrets.  [default: DATA_DIR/secrets.key]"
    )
    public_url: str | None = flag(
        str, None, "The URL by which clients reach PAR, if it is behind a proxy.", metavar="URL"
    )
    allowed_host: tuple[str, ...] = flag(
        LISTED, (), "A further Host name to accept where no token is needed.", metavar="NAME"
    )
    anonymous_rate: Rate | Literal["none"] | None = flag(
        RATE,
        None,
        "Requests with no token from one address, like 60/m, or none.  "
        "[default: 600/m, from the internet and on `public` paths]",
    )
    trusted_proxy: tuple[Block, ...] = flag(
        BLOCKS, (), "A proxy whose X-Forwarded-For is believed, as loopback's is.", metavar="CIDR"
    )
    deny_network: tuple[Block, ...] = flag(
        BLOCKS, (), "Addresses that no agent may reach, whatever its `network`.", metavar="CIDR"
    )
    agent_domain: str | None = flag(
        Parsed("domain", _domain),
        None,
        "Also serve each agent at NAME.DOMAIN, as at NAME.localhost.",
    )
    allow_callback: tuple[CallbackHost, ...] = flag(
        HOSTS, (), "A host that a run's `callback_url` may name.", metavar="HOST[:PORT]"
    )
    trust_key: tuple[Path, ...] = flag(
        LISTED, (), "A public key file. With any, only packages they signed deploy.", metavar="FILE"
    )
    pass_env: tuple[str, ...] = flag(
        LISTED, (), "A variable that agents may use in `environment` or `secrets`.", metavar="NAME"
    )
    allow_source_builds: bool = flag(
        bool, False, "Let builds read the supervisor's index and git passwords, and its ~/.ssh."
    )
    index_host: tuple[Host, ...] = flag(
        NETWORK_HOSTS,
        (),
        "A further host that the package index sends downloads to, for `ctx.install`.",
        metavar="HOST",
    )
    allow_python_downloads: bool = flag(
        bool, False, "Let uv download a Python that an agent needs and this machine lacks."
    )
    no_code_snapshot: bool = flag(
        bool, False, "Keep no copy of PAR's code, where it is never upgraded in place."
    )
    pod: Pod | None = flag(
        Parsed("json", parse_pod), None, "Set by the Kubernetes operator, for its pods."
    )

    max_body: int = flag(SIZE, CallLimits.body, "The largest body of a call.")
    max_body_memory: int = flag(
        SIZE,
        4 * CallLimits.body,
        "The total size of the large bodies held at once. Never less than --max-body.",
    )
    max_in_flight: int = flag(
        COUNT, CallLimits.in_flight, "Calls in flight per agent, past which callers get 429."
    )
    max_call_depth: int = flag(
        COUNT, CallLimits.call_depth, "How deep agents' calls to agents may nest."
    )
    max_package: int = flag(SIZE, ArchiveLimits.packed, "The largest package.")
    max_unpacked: int = flag(SIZE, ArchiveLimits.unpacked, "The largest package, unpacked.")
    max_files: int = flag(COUNT, ArchiveLimits.files, "The most files in a package.")
    max_manifest: int = flag(SIZE, ArchiveLimits.manifest, "The largest agent.yaml.")
    max_log: int = flag(SIZE, 10 * 2**20, "How much of each agent's log is kept.")

    template_memory: int = flag(
        SIZE, 2**30, "The memory of all templates that hold agents' libraries. 0B allows none."
    )
    install_cache: int = flag(SIZE, 5 * 2**30, "How much of what `ctx.install` made is kept.")
    build_memory: int = flag(SIZE, 2 * 2**30, "The memory of one `setup` or source build.")
    build_timeout: float = flag(TIME, 900.0, "How long one `setup` or source build may take.")
    start_timeout: float = flag(TIME, 60.0, "How long a worker may take to become ready.")
    wait_timeout: float = flag(TIME, 60.0, "How long a call waits for an agent that is starting.")
    drain_timeout: float = flag(TIME, 30.0, "How long calls in flight may go on after a stop.")
    upgrade_timeout: float = flag(
        TIME, 3600.0, "How long streams and WebSockets may go on after an upgrade."
    )
    client_timeout: float = flag(
        TIME, 60.0, "How long an HTTP client may send none of its body, or read none of its reply."
    )
    hang_grace: float = flag(
        TIME, 10.0, "How long past its `timeout` a worker may be stuck before it is replaced."
    )
    max_restarts: int = flag(
        click.IntRange(0), 10, "Restarts within the window before an agent is failed."
    )
    restart_window: float = flag(TIME, 300.0, "The window for --max-restarts.")
    max_backoff: float = flag(TIME, 10.0, "The longest delay before a restart.")

    max_concurrent_runs: int = flag(
        COUNT, 16, "Runs under way at once, for each replica of an agent."
    )
    max_queued_runs: int = flag(
        COUNT, 10_000, "Runs waiting per agent, past which a new one gets 429."
    )
    max_run_events: int = flag(
        SIZE, 16 * 2**20, "How much of each run's events is kept; the oldest go first."
    )
    max_stored_runs: int = flag(COUNT, 100_000, "How many ended runs are kept.")
    max_run_storage: int = flag(
        SIZE, 4 * 2**30, "The size of the ended runs that are kept, and of each agent's queue."
    )
    run_retention: float = flag(TIME, 30 * 86400.0, "How long an ended run is kept.")
    cancel_grace: float = flag(
        TIME, 5.0, "How long a cancelled run may go on before its worker is replaced."
    )
    run_retries: int = flag(
        click.IntRange(0),
        3,
        "Retries of a failed topic delivery, and automatic resumes after a crash.",
    )
    retry_delay: float = flag(
        TIME, 1.0, "The delay before the first such retry. It doubles each time."
    )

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


def host_name(host: bytes) -> str:
    """The name in a Host header."""
    name = host.decode("latin-1").lower()
    return name[1:].partition("]")[0] if name.startswith("[") else name.partition(":")[0]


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
