"""Where the daemon may be, in the order in which to try."""

import ipaddress
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .errors import VaultError

DEFAULT_PORT = 3737
SYSTEM_FOLDER = Path("/run/enigmagent" if sys.platform == "linux" else "/var/db/enigmagent")


@dataclass(frozen=True, slots=True)
class Port:
    host: str
    number: int
    has_tls: bool

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.number}" if ":" in self.host else f"{self.host}:{self.number}"

    def __str__(self) -> str:
        return f"{'https' if self.has_tls else 'http'}://{self.authority}"


Address = Path | Port


def chosen(
    socket: str | os.PathLike[str] | None, url: str | None, host: str | None, port: int | None
) -> list[Address]:
    """The addresses that were named. The socket comes first, as no other user can take it over."""
    addresses: list[Address] = [Path(socket).absolute()] if socket else []
    if url:
        addresses.append(_parse(url))
    elif host is not None or port is not None:
        addresses.append(_port(host or "127.0.0.1", DEFAULT_PORT if port is None else port, False))
    return addresses


def from_environment() -> list[Address]:
    digits = os.environ.get("ENIGMAGENT_PORT", "").strip()
    if digits and not digits.isdecimal():
        raise VaultError("invalid_configuration", "ENIGMAGENT_PORT must be a number")
    socket, url = os.environ.get("ENIGMAGENT_SOCKET"), os.environ.get("ENIGMAGENT_URL")
    if addresses := chosen(socket, url, None, int(digits) if digits else None):
        return addresses
    if home := os.environ.get("ENIGMAGENT_HOME"):
        return [Path(home, "agent.sock").absolute()]
    # A system daemon that shares its socket with a container keeps it in `agents`.
    folders = [SYSTEM_FOLDER, SYSTEM_FOLDER / "agents", *_own_folder()]
    return [*(folder / "agent.sock" for folder in folders), Port("127.0.0.1", DEFAULT_PORT, False)]


def of_resolver(addresses: list[Address]) -> list[Address]:
    """Puts the resolver's socket before each agents' socket, which will say if it is off."""
    found: list[Address] = []
    for address in addresses:
        if isinstance(address, Path) and address.name == "agent.sock":
            found.append(address.with_name("resolve.sock"))
        found.append(address)
    return found


def _own_folder() -> list[Path]:
    data, home = (Path(os.environ.get(name, "")) for name in ("XDG_DATA_HOME", "HOME"))
    return [base / "enigmagent" for base in (data, home / ".local/share") if base.is_absolute()][:1]


def _parse(url: str) -> Port:
    try:
        parts = urlsplit(url.strip())
        has_tls = parts.scheme == "https"
        has_more = "@" in parts.netloc or parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in ("http", "https") and parts.hostname and not has_more:
            usual = 443 if has_tls else 80
            return _port(parts.hostname, usual if parts.port is None else parts.port, has_tls)
    except ValueError:
        pass
    raise VaultError(
        "invalid_configuration", "the daemon's URL is a scheme, a host and a port, and no more"
    )


def _port(host: str, number: int, has_tls: bool) -> Port:
    if type(number) is not int or not 0 < number < 65536:
        raise VaultError("invalid_configuration", "a port is a number from 1 to 65535")
    if not re.fullmatch(r"[A-Za-z0-9_.:-]{1,253}", host):
        raise VaultError("invalid_configuration", "the daemon's host must be a name or an address")
    if not has_tls and not _is_loopback(host):
        raise VaultError(
            "invalid_configuration",
            f"plain HTTP would show the token to the network; use an https:// URL for {host}",
        )
    return Port(host, number, has_tls)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
