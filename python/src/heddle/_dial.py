"""A gRPC channel to one address. Each raises OSError, with the reason, if nobody is there."""

import os
import socket
import ssl
import weakref
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from heddle._errors import Error
from heddle._settings import Address, Destination, Host, read

_TIMEOUT = 5.0
_MAX_SOCKET_PATH = 107
_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    ("grpc.enable_http_proxy", 0),
    # A new channel must not inherit the last one's wait before it dials again.
    ("grpc.use_local_subchannel_pool", 1),
    # A scheduler that is paused or cut off closes nothing.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)


def dial(address: Address, destination: Destination) -> grpc.Channel:
    return _unix(address) if isinstance(address, Path) else _tls(address, destination)


def _unix(path: Path) -> grpc.Channel:
    if len(bytes(path)) > _MAX_SOCKET_PATH:
        handle = os.open(path, os.O_PATH)
        try:
            channel = _unix(Path(f"/proc/self/fd/{handle}"))
        except OSError:
            os.close(handle)
            raise
        weakref.finalize(channel, os.close, handle)
        return channel
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_TIMEOUT)
        probe.connect(bytes(path))
    # The default authority is the path, which the scheduler takes for a malformed host.
    options = (*_OPTIONS, ("grpc.default_authority", "localhost"))
    return grpc.insecure_channel(f"unix:{quote(bytes(path))}", options)


def _tls(host: Host, destination: Destination) -> grpc.Channel:
    files = (destination.authority, destination.key, destination.certificate)
    authority, key, certificate = (read(path).encode() if path else None for path in files)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    try:
        context.load_verify_locations(destination.authority)
    except ssl.SSLError:
        raise Error(f"{destination.authority} holds no certificate") from None
    with socket.create_connection(host, _TIMEOUT) as plain, context.wrap_socket(plain) as probe:
        name = _scheduler_name(probe.getpeercert() or {})
    credentials = grpc.ssl_channel_credentials(authority, key if certificate else None, certificate)
    options = (*_OPTIONS, ("grpc.ssl_target_name_override", name))
    return grpc.secure_channel(f"dns:///{host}", credentials, options)


def _scheduler_name(certificate: dict[str, Any]) -> str:
    """Heddle knows a scheduler by its role, and gRPC only by a name: this finds the name."""
    subject = [pair for part in certificate.get("subject", ()) for pair in part]
    if ("organizationalUnitName", "heddle-scheduler") not in subject:
        raise OSError("its certificate is not a scheduler's")
    names = [*certificate.get("subjectAltName", ()), *subject]
    for wanted in ("DNS", "IP Address", "commonName"):
        for kind, name in names:
            if kind == wanted:
                return str(name).replace("*", "any")
    raise OSError("its certificate has no name")
