"""Simulated Redfish BMCs: one server on loopback for any number of machines, with fixed delays and a log.

Each machine has a BMC of its own at `address`, a template that ends in /{name}. At `url` itself is one more BMC, like a
chassis's, whose Systems are all the machines, each with its name as its Id.
"""

import base64
import json
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from nodemend._sandbox.objects import Json

RESET_TYPES = ("On", "ForceOff", "GracefulRestart")

_PATH = re.compile(
    r"(/(?P<bmc>[^/]+))?/redfish/v1"
    r"(?P<systems>/Systems(/(?P<system>[^/]+)(?P<reset>/Actions/ComputerSystem\.Reset)?)?)?/?"
)

Callback = Callable[[str], object]  # is given the machine's name


@dataclass
class System:
    """One machine. Its fields may be changed at any time."""

    name: str
    uuid: str = ""
    power: str = "On"  # or Off, PoweringOn, PoweringOff
    ignores_restart: bool = False  # as a hung operating system does


@dataclass(frozen=True)
class Reset:
    """A call that reached a machine."""

    machine: str
    what: str  # its ResetType
    at: float  # by time.time()
    took_effect: bool


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: dict[str, str]  # by their names in lower case
    body: bytes
    at: float


@dataclass
class Answer:
    status: int
    body: Json | None = None
    headers: dict[str, str] = field(default_factory=dict)


def refusal(status: int, message: str, message_id: str = "Base.1.8.GeneralError") -> Answer:
    details = [{"MessageId": message_id, "Message": message}]
    return Answer(status, {"error": {"code": message_id, "message": "See below.", "@Message.ExtendedInfo": details}})


def _nothing(_: str) -> None:
    pass


class Bmcs:
    """Delays are in seconds. A machine shows its new power state once its callback has returned."""

    def __init__(
        self,
        *,
        host: str = "127.0.0.1",
        username: str = "admin",
        password: str = "sandbox-password",
        certificate_and_key: tuple[Path, Path] | None = None,
        answers_in: float = 0,
        powers_off_in: float = 0,
        powers_on_in: float = 0,
        restarts_in: float = 0,
        on_off: Callback = _nothing,
        on_on: Callback = _nothing,
        on_restart: Callback = _nothing,
    ) -> None:
        self.username, self.password, self.answers_in = username, password, answers_in
        self.powers_off_in, self.powers_on_in, self.restarts_in = powers_off_in, powers_on_in, restarts_in
        self.on_off, self.on_on, self.on_restart = on_off, on_on, on_restart
        self.systems: dict[str, System] = {}
        self.resets: list[Reset] = []
        self.requests: list[Request] = []  # reads and refused logins too
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._server = _Server(self, host, certificate_and_key)
        self.url = f"{'https' if certificate_and_key else 'http'}://{host}:{self._server.server_address[1]}"
        self.address = self.url + "/{name}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, name: str, uuid: str = "", *, power: str = "On", ignores_restart: bool = False) -> System:
        self.systems[name] = System(name, uuid, power, ignores_restart)
        return self.systems[name]

    def effects(self, name: str) -> list[str]:
        """The reset types that have changed this machine, in order."""
        return [reset.what for reset in self.resets if reset.machine == name and reset.took_effect]

    def close(self) -> None:
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def serve(self, request: Request, connection: BaseHTTPRequestHandler) -> None:
        if self.closed.wait(self.answers_in):
            connection.close_connection = True
            return
        self.send(self.answer(request), connection)

    def send(self, answer: Answer, connection: BaseHTTPRequestHandler) -> None:
        body = b"" if answer.body is None else json.dumps(answer.body).encode()
        connection.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **answer.headers}.items():
            connection.send_header(name, str(value))
        connection.end_headers()
        connection.wfile.write(body)

    def logs_in(self, request: Request) -> bool:
        token = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        return request.headers.get("authorization") == f"Basic {token}"

    def answer(self, request: Request) -> Answer:
        path = _PATH.fullmatch(request.path)
        if path is None or (path["bmc"] and path["bmc"] not in self.systems):
            return refusal(404, "There is no such resource.")
        root = f"/{path['bmc']}/redfish/v1" if path["bmc"] else "/redfish/v1"
        if not path["systems"]:
            return Answer(200, {"RedfishVersion": "1.6.0", "Systems": {"@odata.id": f"{root}/Systems"}})
        if not self.logs_in(request):
            return refusal(401, "The login is not valid.")
        systems = {"1": self.systems[path["bmc"]]} if path["bmc"] else self.systems
        if request.method != ("POST" if path["reset"] else "GET"):
            return refusal(405, "That method is not allowed here.")
        if not path["system"]:
            return Answer(200, {"Members": [{"@odata.id": f"{root}/Systems/{key}"} for key in list(systems)]})
        if path["system"] not in systems:
            return refusal(404, "There is no such System.")
        if path["reset"]:
            return self.reset(systems[path["system"]], _reset_type(request.body))
        return Answer(200, self.describe(systems[path["system"]], f"{root}/Systems/{path['system']}"))

    def describe(self, system: System, path: str) -> Json:
        reset = {"target": f"{path}/Actions/ComputerSystem.Reset", "ResetType@Redfish.AllowableValues": RESET_TYPES}
        return {
            "@odata.id": path,
            "Id": path.rpartition("/")[2],
            "Name": "System",
            "UUID": system.uuid or None,
            "PowerState": system.power,
            "Actions": {"#ComputerSystem.Reset": reset},
        }

    def reset(self, system: System, what: str) -> Answer:
        """A call for the state that the machine is in, or is on its way to, is accepted and does nothing."""
        with self._lock:
            before = system.power
            takes_effect = (what, before) in (("ForceOff", "On"), ("On", "Off"), ("GracefulRestart", "On"))
            if what == "GracefulRestart" and system.ignores_restart:
                takes_effect = False
            self.resets.append(Reset(system.name, what, time.time(), takes_effect))
            if takes_effect:
                system.power = {"ForceOff": "PoweringOff", "On": "PoweringOn", "GracefulRestart": "On"}[what]
        if what not in RESET_TYPES:
            return refusal(400, "That ResetType is not allowed.", "Base.1.8.ActionParameterNotSupported")
        if (what, before) in (("ForceOff", "PoweringOn"), ("On", "PoweringOff")):
            return refusal(409, "The power is changing.")
        if what == "GracefulRestart" and before != "On":
            return refusal(409, "The machine is not on.")
        if takes_effect:
            self._begin(system, what)
        return Answer(204)

    def _begin(self, system: System, what: str) -> None:
        delay, callback, power = {
            "ForceOff": (self.powers_off_in, self.on_off, "Off"),
            "On": (self.powers_on_in, self.on_on, "On"),
            "GracefulRestart": (self.restarts_in, self.on_restart, None),
        }[what]

        def finish() -> None:
            if self.closed.wait(delay):
                return
            try:
                if power or system.power == "On":  # a power cut ends a restart
                    callback(system.name)
            finally:
                if power:
                    system.power = power

        if delay:
            threading.Thread(target=finish, daemon=True).start()
        else:
            finish()


def _reset_type(body: bytes) -> str:
    try:
        return str(json.loads(body)["ResetType"])
    except (ValueError, LookupError, TypeError):
        return ""


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, bmcs: Bmcs, host: str, certificate_and_key: tuple[Path, Path] | None) -> None:
        self.bmcs, self._tls = bmcs, None
        if certificate_and_key:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(*certificate_and_key)
        super().__init__((host, 0), _Connection)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """The handshake is here, in the connection's own thread, where a slow one holds up no other."""
        with suppress(OSError):  # the client has gone, or does not trust us
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.command, self.path, headers, body, time.time())
        self.server.bmcs.requests.append(request)
        self.server.bmcs.serve(request, self)

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, *_: Any) -> None:
        pass
