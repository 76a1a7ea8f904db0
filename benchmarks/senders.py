"""Floods of publishers. They run in a process of their own, so that they do not slow the clock that times them."""

import asyncio
import resource
import socket
from collections import Counter
from contextlib import ExitStack

_PIECE = 64 << 10
_IDLE_SECONDS = 3
_IDLE_ARRIVING = 32


def post_at_once(port: int, body: bytes, senders: int) -> Counter[str]:
    """Each sends the whole body before it reads, as most clients do. Returns the answers by status."""
    return asyncio.run(_flood(port, body, senders, at_once=senders, idle=0))


def stay_idle(port: int, body: bytes, senders: int) -> Counter[str]:
    """They arrive a few at a time. Each posts once, and keeps its connection until after the last has come."""
    return asyncio.run(_flood(port, body, senders, at_once=_IDLE_ARRIVING, idle=_IDLE_SECONDS))


async def _flood(port: int, body: bytes, senders: int, *, at_once: int, idle: float) -> Counter[str]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, senders + 1024), hard))
    sending = asyncio.Semaphore(at_once)

    async def send() -> str:
        async with sending:
            try:
                return await _post(port, body, connections)
            except (ConnectionError, TimeoutError, asyncio.IncompleteReadError):
                return "connection closed"

    with ExitStack() as connections:
        answers = await asyncio.gather(*(send() for _ in range(senders)))
        await asyncio.sleep(idle)
    return Counter(answers)


async def _post(port: int, body: bytes, connections: ExitStack) -> str:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    connections.callback(writer.close)
    # Or thousands of senders on one machine would use up the kernel's memory for TCP, and stall everything on it.
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PIECE)
    writer.write(b"POST /v1/health-events HTTP/1.1\r\nHost: nodemend\r\nContent-Length: %d\r\n\r\n" % len(body))
    for start in range(0, len(body), _PIECE):
        writer.write(body[start : start + _PIECE])
        await writer.drain()
    return (await reader.readuntil(b"\r\n")).split()[1].decode()
