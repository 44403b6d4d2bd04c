"""Where Temporal is, and how to prove who we are to it."""

import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from edgeref.errors import EdgerefError, UsageError, blame, require_extra
from edgeref.formats.text import read_text
from edgeref.messages import excerpt

if TYPE_CHECKING:
    from temporalio.client import Client
    from temporalio.runtime import Runtime
    from temporalio.service import TLSConfig

_DEFAULT_PORT = 7233
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>\d{1,5}))?", re.ASCII)


class TemporalUnreachable(EdgerefError):
    """Temporal does not answer, or does not let us in. Callers wait and try again."""


@dataclass(frozen=True)
class Temporal:
    """Any of the credentials turns TLS on."""

    address: str
    namespace: str = "default"
    tls: bool = False
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    server_name: str | None = None
    api_key: str | None = field(default=None, repr=False)

    def check(self) -> None:
        """Raise a `UsageError` for whatever is wrong that needs no connection to find."""
        require_extra("fleet", "temporalio")
        self._target()
        self._tls_config()
        if self.api_key and not (self.api_key.isascii() and self.api_key.strip().isprintable()):
            raise UsageError("Temporal's API key holds odd characters. Copy it again.")

    async def connect(self, identity: str) -> "Client":
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.client import Client
        from temporalio.service import RPCError

        try:
            client = await Client.connect(
                self._target(),
                namespace=self.namespace,
                api_key=(self.api_key or "").strip() or None,
                tls=self._tls_config() or False,
                identity=identity,
                runtime=_quiet_runtime(),
            )
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=self.namespace)
            )
        except (RuntimeError, ValueError, RPCError) as error:
            raise TemporalUnreachable(
                f"Cannot use Temporal at {self.address}: {excerpt(error, 300)}. Check that it is running, "
                f"that it has the namespace '{self.namespace}', and the TLS and API key options."
            ) from None
        return client

    def _target(self) -> str:
        match = _ADDRESS.fullmatch(self.address.strip())
        port = int(match["port"] or _DEFAULT_PORT) if match else 0
        if not match or not 0 < port < 65536:
            raise UsageError(
                f"'{excerpt(self.address)}' is not an address of Temporal. Give HOST:PORT with no scheme, "
                f"for example 127.0.0.1:{_DEFAULT_PORT}."
            )
        return f"{match['host']}:{port}"

    def _tls_config(self) -> "TLSConfig | None":
        from temporalio.service import TLSConfig

        if (self.certificate is None) != (self.key is None):
            raise UsageError("--temporal-cert and --temporal-key go together. Give both or neither.")
        if not (self.tls or self.ca or self.certificate or self.server_name or self.api_key):
            return None
        return TLSConfig(
            server_root_ca_cert=_read_pem(self.ca, "CERTIFICATE"),
            client_cert=_read_pem(self.certificate, "CERTIFICATE"),
            client_private_key=_read_pem(self.key, "PRIVATE KEY"),
            domain=self.server_name,
        )


@cache
def _quiet_runtime() -> "Runtime":
    """By default the SDK warns of every retry of every call throughout an outage."""
    from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="error")))


def _read_pem(path: Path | None, kind: str) -> bytes | None:
    if path is None:
        return None
    with blame(UsageError):
        text = read_text(path, limit_mb=1)
    if f"{kind}-----" not in text:
        raise UsageError(f"{excerpt(path, 300)} holds no {kind.lower()} in PEM form. Check the path.")
    return text.encode()
