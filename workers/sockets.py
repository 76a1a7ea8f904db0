"""Listening sockets, and the files that a process may have open for them."""

import errno
import os
import resource
import socket

from nodemend._errors import UnavailableError

_BACKLOG = 4096
_FILES_WANTED = 10_240
_FILES_RESERVED = 256  # for the API server, Redis and credential plugins


def raise_file_limit() -> None:
    """Container runtimes set a soft limit of 1,024, and leave it to the program to raise it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if _capped(soft) < _capped(hard):
        resource.setrlimit(resource.RLIMIT_NOFILE, (_capped(hard), hard))


def files_for_each_server() -> int:
    """HTTP and gRPC share what the engine does not need."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max((_capped(soft) - _FILES_RESERVED) // 2, 16)


def _capped(limit: int) -> int:
    return _FILES_WANTED if limit == resource.RLIM_INFINITY else min(limit, _FILES_WANTED)


def addresses(host: str, port: int) -> dict[tuple[str, int], socket.AddressFamily]:
    """`::` means every address of both families, as it does to gRPC."""
    name = None if host in ("", "::") else host
    found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    return {address: family for family, *_, address in found}  # type: ignore[misc]


def bind(host: str, port: int) -> list[socket.socket]:
    sockets, missing = [], None
    for address, family in addresses(host, port).items():
        try:
            sockets.append(socket.create_server(address, family=family, backlog=_BACKLOG))
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):  # this host may lack one family
                raise
            missing = error
    if missing and not sockets:
        raise missing
    return sockets


def bind_or_explain(host: str, port: int, section: str) -> list[socket.socket]:
    """`section` is that of the settings which name the address."""
    try:
        return bind(host, port)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UnavailableError(
            f"cannot listen on {host}:{port} ({why}); set {section}.host or {section}.port"
        ) from None
