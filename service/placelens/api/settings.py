"""The server's configuration."""

import ipaddress
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from placelens.encoders.loading import DEVICES
from placelens.utils.errors import PlacelensError, format_list

MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class ServerSettings:
    """The validated options of `placelens.serve`, which documents them."""

    token: str = field(repr=False)
    allowed_hosts: Sequence[str] = ()  # accepted values of the Host header, besides loopback
    read_only: bool = False
    base_map: str | None = None  # a tile URL template with {z}, {x} and {y}
    base_map_credit: str = ""
    device: str = "auto"

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"[!-~]{{{MIN_TOKEN_LENGTH},}}", self.token):
            raise PlacelensError(
                f"The token must have {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces. "
                "Generate one with: openssl rand -hex 32"
            )
        if self.base_map and not (self.tile_origin and all(f"{{{axis}}}" in self.base_map for axis in "zxy")):
            raise PlacelensError(
                "--base-map must be a tile URL template, such as https://HOST/{z}/{x}/{y}.png"
            )
        if self.device not in DEVICES:
            raise PlacelensError(f"--device must be one of {format_list(DEVICES)}, not {self.device!r}.")

    @property
    def tile_origin(self) -> str:
        """The scheme, host and port of `base_map`, or "" if it is unset or invalid."""
        match = re.match(r"https?://[A-Za-z0-9.-]+(:\d+)?(?=/)", self.base_map or "")
        return match[0] if match else ""


def read_token_from_environment() -> str | None:
    return os.environ.get("PLACELENS_TOKEN", "").strip() or None


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"
