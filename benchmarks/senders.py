"""Floods of publishers. They run in a process of their own, so that they do not slow the clock that times them."""

import asyncio
import resource
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

_PIECE = 64 << 10
_IDLE_ARRIVALS = 1100  # a second


def post_at_once(port: int, body: bytes, senders: int) -> Counter[str]:
    """Each sends the whole body before it reads, as most clients do. Returns the answers by status."""
    return _gather(senders, lambda: _post(port, body, 0))


def stay_idle(port: int, body: bytes, senders: int) -> Counter[str]:
    """Each posts once, and keeps its connection until after the last has come."""
    idle = senders / _IDLE_ARRIVALS + 2
    return _gather(senders, lambda: _post(port, body, idle), _IDLE_ARRIVALS)


def _gather(senders: int, send: Callable[[], Awaitable[str]], per_second: float = float("inf")) -> Counter[str]:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, senders + 1024), hard))

    async def one(number: int) -> str:
        await asyncio.sleep(number / per_second)
        return await send()

    async def every() -> list[str]:
        return await asyncio.gather(*map(one, range(senders)))

    return Counter(asyncio.run(every()))


async def _post(port: int, body: bytes, idle: float) -> str:
    with suppress(OSError, IndexError):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        # Or thousands of senders on one machine would use up the kernel's memory for TCP, and stall everything on it.
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _PIECE)
        try:
            writer.write(b"POST /v1/health-events HTTP/1.1\r\nHost: nodemend\r\nContent-Length: %d\r\n\r\n" % len(body))
            for start in range(0, len(body), _PIECE):
                writer.write(body[start : start + _PIECE])
                await writer.drain()
            status = (await reader.readline()).split()[1].decode()
            await asyncio.sleep(idle)
            return status
        finally:
            writer.close()
    return "connection closed"
