"""The `[temporal]` table."""

import os
from typing import Annotated

from msgspec import Meta, Struct

from supervisor._config.tables import Table, read_struct
from supervisor.errors import ConfigError

_Name = Annotated[str, Meta(min_length=1, max_length=255)]


class TemporalConfig(Struct, frozen=True):
    address: _Name = "127.0.0.1:7233"
    namespace: _Name = "default"
    task_queue: _Name = "loop-supervisor"
    api_key_env: str | None = None
    tls: bool | None = None
    takeover_seconds: Annotated[float, Meta(ge=1, le=86400)] = 30.0
    max_runs: Annotated[int, Meta(ge=1, le=10**6)] = 1000

    def api_key(self) -> str | None:
        """Read the key from the environment. Only the commands that connect to Temporal call this."""
        if self.api_key_env is None:
            return None
        if not (key := os.environ.get(self.api_key_env, "").strip()):
            raise ConfigError("temporal.api_key_env: that variable is not set; export it with the key")
        return key


def read_temporal(table: Table | None) -> TemporalConfig | None:
    if table is None:
        return None
    given = read_struct(table, TemporalConfig, "temporal")
    host, _, port = given.address.rpartition(":")
    if not (host and port.isdecimal()) or set(host) & set("/@ "):
        raise ConfigError("temporal.address: it is not valid; write host:port, as in 127.0.0.1:7233")
    return given
