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
    """Both servers set SO_REUSEADDR, with which Windows would let them share a port in use."""
    wanted = {"port": str(settings.address), "status_port": "127.0.0.1"}
    with contextlib.ExitStack() as sockets:
        for key, host in wanted.items():
            port, family = (
                getattr(settings, key),
                socket.AF_INET6 if ":" in host else socket.AF_INET,
            )
            try:
                sockets.enter_context(socket.create_server((host, port), family=family))
            except OSError as error:
                raise InputError(
                    f"Port {port} cannot be opened: {error.strerror}. Set another `{key}`."
                ) from error


def detach_library_logs() -> None:
    """They quote headers, so they are kept from the handlers of the program as a whole."""
    for name in ("pydicom", "pynetdicom"):
        logging.getLogger(name).propagate = False


def tune_socket(event: evt.Event) -> None:
    """pynetdicom would wait for ever on a stalled peer, and 40 ms on each short packet."""
    connection: Any = event.assoc.dul.socket
    connection.socket.settimeout(TIMEOUT_SECONDS)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class _ServerContext(ssl.SSLContext):
    """Leaves the handshake to each association's thread, so a silent caller blocks no other."""

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(*arguments, **options)


def tls_context(tls: Tls, *, server: bool) -> ssl.SSLContext:
    """Return a context that shows the node's certificate and demands a trusted one in return."""
    context = (
        _ServerContext(ssl.PROTOCOL_TLS_SERVER)
        if server
        else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    )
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
