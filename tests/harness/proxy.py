"""An HTTP proxy in front of the sandbox's API server, to inject faults from outside the engine."""

import asyncio
import json
import ssl
import threading

import aiohttp
from aiohttp import web

from nodemend._programs.child import free_port


class Proxy:
    """`refuse(request)` may return a status to answer with. A request waits for as long as `delays(request)`."""

    def __init__(self, sandbox):
        plane, port = sandbox.control_plane, free_port()
        self.refuse, self.refusal_headers = lambda request: None, {}
        self.delays = lambda request: False
        self._upstream, self._tls = (
            f"https://127.0.0.1:{plane.port}",
            ssl.create_default_context(cafile=plane.certificate),
        )
        self._watches, self._stalled = set(), set()
        config = json.loads(plane.kubeconfig("nodemend").read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        self.kubeconfig = sandbox.folder / f"proxy-{port}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        self.env = {"KUBECONFIG": str(self.kubeconfig)}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._start(port))

    def stall_watches(self):
        """The watches that are open now pass nothing more on, and never end."""
        self._stalled |= self._watches

    def expire_watches(self):
        """The stalled watches get the error that the API server sends for a version that is too old."""
        error = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}}
        for response in list(self._stalled):
            self._call(response.write(json.dumps(error).encode() + b"\n"))

    def close(self):
        self._call(self._session.close())
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, port):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._tls, limit=0))
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()

    async def _handle(self, request):
        body = await request.read()
        while self.delays(request):
            await asyncio.sleep(0.02)
        if status := self.refuse(request):
            if status == 200 and "watch" in request.query:
                return web.Response()
            refusal = {"kind": "Status", "code": status, "message": "injected"}
            return web.json_response(refusal, status=status, headers=self.refusal_headers)
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        async with self._session.request(
            request.method, self._upstream + request.path_qs, data=body, headers=headers
        ) as reply:
            if "watch" not in request.query:
                return web.Response(status=reply.status, body=await reply.read())
            return await self._stream(request, reply)

    async def _stream(self, request, reply):
        response = web.StreamResponse(status=reply.status)
        await response.prepare(request)
        self._watches.add(response)
        try:
            async for chunk in reply.content.iter_any():
                if response not in self._stalled:
                    await response.write(chunk)
            if response in self._stalled:
                await asyncio.Event().wait()
        finally:
            self._watches.discard(response)
            self._stalled.discard(response)
        return response
