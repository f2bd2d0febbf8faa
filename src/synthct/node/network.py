"""What the receiving and the sending side share: the application entity, sockets and TLS."""

import contextlib
import logging
import socket
import ssl
from typing import Any

from pynetdicom import AE, evt

from synthct.core.errors import InputError
from synthct.node.config import NodeSettings, Tls

TIMEOUT_SECONDS = 60
_CONNECT_SECONDS = 10
_PDU_BYTES = 2**20


def application_entity(title: str) -> AE:
    entity = AE(title)
    entity.maximum_pdu_size = _PDU_BYTES
    entity.connection_timeout = _CONNECT_SECONDS
    entity.dimse_timeout = entity.network_timeout = TIMEOUT_SECONDS
    return entity


def require_free_ports(settings: NodeSettings) -> None:
    """Bind the ports first. The servers set SO_REUSEADDR, so Windows would share a busy port."""
    wanted = {"port": str(settings.address), "status_port": "127.0.0.1"}
    with contextlib.ExitStack() as sockets:
        for key, host in wanted.items():
            port = getattr(settings, key)
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                sockets.enter_context(socket.create_server((host, port), family=family))
            except OSError as error:
                raise InputError(
                    f"Port {port} cannot be opened: {error.strerror}. Set another `{key}`."
                ) from error


def detach_library_logs() -> None:
    """Keep the logs of pydicom and pynetdicom, which quote headers, from the root logger."""
    for name in ("pydicom", "pynetdicom"):
        logging.getLogger(name).propagate = False


def tune_socket(event: evt.Event) -> None:
    """Set a timeout for stalled peers, and avoid a 40 ms delay on each short packet."""
    connection: Any = event.assoc.dul.socket
    connection.socket.settimeout(TIMEOUT_SECONDS)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _ServerContext(ssl.SSLContext):
    """Leaves the handshake to each association's thread, so a silent caller blocks no other."""

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(*arguments, **options)


def tls_context(tls: Tls, *, server: bool) -> ssl.SSLContext:
    """Return a context that presents the node's certificate and requires a trusted one back."""
    kind = _ServerContext if server else ssl.SSLContext
    context = kind(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(tls.certificate, tls.key, password="")
        context.load_verify_locations(tls.trusted)
    except OSError as error:
        raise InputError(
            f"{tls.certificate}, {tls.key} or {tls.trusted} cannot be used: {error.strerror}. "
            "Give PEM files, and the certificate's own key without a password."
        ) from error
    return context
