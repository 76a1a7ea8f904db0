"""Proxies in front of the API server and Redis that name each write, and can fail at it."""

import asyncio
import json
import re
from urllib.parse import urlsplit

from aiohttp import web

from nodemend._programs.child import free_port
from tests.harness.proxy import Proxy

BEFORE, AFTER, LOST = "killed before", "killed after", "reply lost"

_READS = {"GET", "MGET", "HGET", "HMGET", "HGETALL", "HKEYS", "EXISTS", "LLEN", "XLEN", "XREAD", "ZRANGE", "SMEMBERS"}
_READS |= {"TIME", "INFO", "ZCARD", "ZRANGEBYSCORE", "MEMORY"}
_CHATTER = {"PING", "SELECT", "CLIENT", "HELLO", "MULTI", "EXEC", "PSUBSCRIBE", "SUBSCRIBE", "BRPOP", "PUBLISH", "SADD"}
_CHATTER |= {"SCRIPT", "EVALSHA"}  # kombu's lock as a worker starts
_SCRIPT_WRITES = re.compile(r"'(HSET|HDEL|ZADD|XADD|XDEL|SET|HINCRBY\w*)'")
# Heartbeats, the counts of requests that go out with them, and the journal's upkeep. A timer sends them, and no run.
_PERIODIC = re.compile(
    r"nodemend:v1:(leader|term|workers|never-set|pools|journal-kept-at)"
    r"|nodemend\.pulse|nodemend_api_requests|_kombu|pidbox"
)


class Tap(Proxy):
    """Stands between one process and both servers. `meet(kind)` is asked at each write, and may name a fault."""

    def __init__(self, sandbox, meet, wrote_node=lambda _: None):
        self.meet, self.kill, self._wrote_node = meet, lambda: None, wrote_node
        self._redis, self._redis_port = urlsplit(sandbox.redis_url), free_port()
        super().__init__(sandbox)
        self.env["NODEMEND_REDIS_URL"] = f"redis://127.0.0.1:{self._redis_port}/0"

    async def _start(self, port):
        await super()._start(port)
        self._redis_server = await asyncio.start_server(self._relay, "127.0.0.1", self._redis_port)

    def close(self):
        self._loop.call_soon_threadsafe(self._redis_server.close)
        super().close()

    async def _handle(self, request):
        kind = _api_write(request.method, request.path, await request.read())
        fault = kind and self.meet(kind)
        if fault != BEFORE:
            response = await asyncio.shield(super()._handle(request)) if kind else await super()._handle(request)
            if kind and request.method == "PATCH" and "/nodes/" in request.path and response.status == 200:
                self._wrote_node(json.loads(response.body))
            if not fault:
                return response
        if fault != LOST:
            self.kill()
        if request.transport:
            request.transport.abort()
        return web.Response()

    def _name_command(self, command):
        return _redis_write(command)

    async def _relay(self, reader, writer):
        fault = None

        async def replies():
            while (data := await theirs.read(65536)) and not fault:
                writer.write(data)
            if fault == AFTER:
                self.kill()
            writer.transport.abort()

        try:
            theirs, upstream = await asyncio.open_connection(self._redis.hostname, self._redis.port)
        except OSError:
            writer.transport.abort()
            return
        answering = asyncio.create_task(replies())
        try:
            while True:
                commands = [await _command(reader)]
                while commands[0][0] == b"MULTI" and commands[-1][0] != b"EXEC":
                    commands.append(await _command(reader))
                kind = next(filter(None, map(self._name_command, commands)), None)
                if (fault := fault or (kind and self.meet(kind))) == BEFORE:
                    self.kill()
                    break
                upstream.write(b"".join(map(_encoded, commands)))
        except (asyncio.IncompleteReadError, OSError):
            pass
        finally:
            answering.cancel()
            await asyncio.gather(answering, return_exceptions=True)
            upstream.close()
            writer.transport.abort()


def _api_write(method, path, body):
    if method == "GET" or "/leases" in path:
        return None
    resource = next(
        part for part in reversed(path.split("/")) if part in ("eviction", "pods", "nodes", "events", "configmaps")
    )
    sent = json.loads(body)
    if resource == "events":
        return f"Event {sent['reason']}"
    if resource == "nodes" and method == "PATCH":
        signals = "signal " * bool(sent["metadata"].get("annotations", {}).get("nodemend.io/signal"))
        return f"PATCH node {signals}{'taints ' * ('taints' in sent['spec'])}".strip()
    return f"{method} {resource}"


def _redis_write(command):
    name, *rest = (part.decode(errors="replace") for part in command)
    if (
        name in _READS
        or name in _CHATTER
        or (name == "SET" and ":call:" in rest[0] and {"NX", "PX"} & set(rest))  # the heartbeat's, for a call
        or _PERIODIC.search(" ".join(rest[1:5] if name == "EVAL" else rest[:2])[:300])
    ):
        return None
    if name != "EVAL":
        return f"{name} {':'.join(rest[0].split(':')[:3])}"
    calls = dict.fromkeys(_SCRIPT_WRITES.findall(rest[0]))
    return f"script {'+'.join(calls)} on {':'.join(rest[2].split(':')[:3])}" if calls else None


async def _command(reader):
    parts = []
    for _ in range(int((await reader.readuntil(b"\r\n"))[1:])):
        size = int((await reader.readuntil(b"\r\n"))[1:])
        parts.append((await reader.readexactly(size + 2))[:-2])
    return parts


def _encoded(command):
    return b"*%d\r\n" % len(command) + b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in command)
