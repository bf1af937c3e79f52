"""The `[temporal]` table."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from supervisor._config.tables import Table, read_struct
from supervisor.errors import ConfigError

_Name = Annotated[str, Meta(min_length=1, max_length=255)]
_FILES = ("tls_ca_file", "tls_cert_file", "tls_key_file")
_MAX_PEM_BYTES = 2**22


class TemporalConfig(Struct, frozen=True):
    """The Temporal server that hands a fleet's runs to its workers. It needs the `temporal` extra."""

    address: _Name = "127.0.0.1:7233"
    """Temporal's host and port."""
    namespace: _Name = "default"
    """The Temporal namespace."""
    task_queue: _Name = "loop-supervisor"
    """The queue of runs. All workers of one queue must have the same agents."""
    api_key_env: str | None = None
    """The environment variable that holds Temporal's API key."""
    tls: bool | None = None
    """Whether to use TLS. It is on by default with a key or any `tls_` setting. `false` sends a key in the
    clear.
    """
    tls_ca_file: str | None = None
    """A private certificate authority's certificate, in PEM. The default is the system's authorities."""
    tls_cert_file: str | None = None
    """The client's certificate, in PEM, for mutual TLS."""
    tls_key_file: str | None = None
    """The unencrypted key of that certificate, in PEM."""
    tls_server_name: _Name | None = None
    """The name that the server's certificate must have. The default is the host in `address`."""
    takeover_seconds: Annotated[float, Meta(ge=1, le=86400)] = 30.0
    """How long a worker may be silent before its runs move. A run keeps the value it was submitted with."""
    max_runs: Annotated[int, Meta(ge=1, le=10**6)] = 1000
    """The most runs that one worker takes, counting those that wait or are paused, but not children."""

    @property
    def tls_settings(self) -> list[str]:
        """The names of those that are given."""
        return [name for name in (*_FILES, "tls_server_name") if getattr(self, name) is not None]

    @property
    def uses_tls(self) -> bool:
        """It is decided here, since temporalio before 1.21 would send a key in the clear."""
        return (self.api_key_env is not None or bool(self.tls_settings)) if self.tls is None else self.tls

    def pem(self, setting: str) -> bytes | None:
        """Read one of the files, on connecting. No error quotes its name, which may be a key by mistake."""
        if (path := getattr(self, setting)) is None:
            return None
        if not os.path.isfile(path):
            raise ConfigError(f"temporal.{setting}: there is no such file; give the path of a PEM file")
        try:
            with open(path, "rb") as file:
                data = file.read(_MAX_PEM_BYTES)
        except OSError as error:
            raise ConfigError(f"temporal.{setting}: it cannot be read ({error.strerror})") from None
        wanted = "PRIVATE KEY" if setting == "tls_key_file" else "CERTIFICATE"
        if f"{wanted}-----".encode() not in data or (wanted == "PRIVATE KEY" and b"ENCRYPTED" in data):
            raise ConfigError(f"temporal.{setting}: it must hold a {wanted.lower()}, as unencrypted PEM")
        return data

    def api_key(self) -> str | None:
        """Read the key from the environment. Only the commands that connect to Temporal call this."""
        if self.api_key_env is None:
            return None
        if not (key := os.environ.get(self.api_key_env, "").strip()):
            raise ConfigError("temporal.api_key_env: that variable is not set; export it with the key")
        return key


def read_temporal(table: Table | None, folder: Path) -> TemporalConfig | None:
    """Files are found from `folder`."""
    if table is None:
        return None
    given = read_struct(table, TemporalConfig, "temporal")
    host, _, port = given.address.rpartition(":")
    if not (host and port.isdecimal()) or set(host) & set("/@ "):
        raise ConfigError("temporal.address: it is not valid; write host:port, as in 127.0.0.1:7233")
    if given.tls is False and given.tls_settings:
        raise ConfigError(f"temporal.{given.tls_settings[0]}: it has no use with tls = false; remove one")
    if (given.tls_cert_file is None) != (given.tls_key_file is None):
        missing = "tls_key_file" if given.tls_key_file is None else "tls_cert_file"
        raise ConfigError(f"temporal.{missing}: missing; a client's certificate and its key go together")
    paths = {}
    for setting in _FILES:
        if (name := getattr(given, setting)) is not None:
            paths[setting] = os.path.abspath(os.path.join(folder, os.path.expanduser(name)))
    return replace(given, **paths)
