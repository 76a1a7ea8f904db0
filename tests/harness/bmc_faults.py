"""The sandbox's BMCs, with what real ones do wrong. Set a field, and the next request meets it."""

import socket
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from nodemend._sandbox.bmc import Answer, Bmcs, refusal
from nodemend.providers import Call

RESET = "#ComputerSystem.Reset"
CALLS = {"GracefulRestart": "restart", "ForceOff": "power_off", "On": "power_on"}


class FaultyBmcs(Bmcs):
    def __init__(self, **keys):
        super().__init__(**keys)
        self.answers = {}  # by path: an Answer or a document, in place of the usual one. It still needs the login
        self.reset_answers = deque()  # for the next resets, which then have no effect
        self.edit = lambda document: None  # changes each System before it is sent
        self.wire = None  # how the answer travels: lost_before, lost_after, silent, dripping, endless, huge, garbled
        self.wire_for = ("GET", "POST")
        self.locks_after = None  # so many refused logins, and the right password fails too
        self.refused_logins = 0
        self.already_so = None  # the status with which it refuses a call for the state that the machine is in
        self.refuses_on_for = 0  # seconds after an off, as iDRAC does
        self.stale_for = 0  # seconds for which it goes on showing the state from before a reset
        self.refuses_gzip = False
        self._before = {}  # by machine: its state before its last reset, and when that was

    def posts(self):
        return [request for request in self.requests if request.method == "POST"]

    def serve(self, request, connection):
        wire = self.wire if request.method in self.wire_for else None
        if wire is None:
            super().serve(request, connection)
            return
        connection.close_connection = True
        if wire not in ("lost_before", "silent"):
            self.answer(request)
        with suppress(OSError):
            self._misbehave(wire, connection)
            connection.connection.shutdown(socket.SHUT_RDWR)

    def _misbehave(self, wire, connection):
        write = connection.wfile.write
        if wire == "silent":
            self.closed.wait()
        elif wire == "garbled":
            write(f"\x1b[2J{self.password}\r\n\r\n".encode())
        elif wire == "huge":
            self.send(Answer(200, {"Padding": "x" * (2 << 20)}), connection)
        elif wire in ("dripping", "endless"):
            write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
            while not self.closed.wait(0.05 if wire == "dripping" else 0):
                write(b" " if wire == "dripping" else b" " * 65_536)

    def logs_in(self, request):
        locked = self.locks_after is not None and self.refused_logins >= self.locks_after
        if super().logs_in(request) and not locked:
            return True
        self.refused_logins += 1
        return False

    def answer(self, request):
        if self.refuses_gzip and "gzip" in request.headers.get("accept-encoding", "gzip"):
            return refusal(406, "That encoding is not acceptable.")
        if request.path not in self.answers:
            return super().answer(request)
        if not self.logs_in(request):
            return refusal(401, "The login is not valid.")
        answer = self.answers[request.path]
        return answer if isinstance(answer, Answer) else Answer(200, answer)

    def describe(self, system, path):
        document = super().describe(system, path)
        power, since = self._before.get(system.name, (None, -self.stale_for))
        if power and time.monotonic() < since + self.stale_for:
            document["PowerState"] = power
        self.edit(document)
        return document

    def reset(self, system, what):
        if self.reset_answers:
            return self.reset_answers.popleft()
        if self.already_so and (what, system.power) in (("On", "On"), ("ForceOff", "Off")):
            return refusal(self.already_so, f"The server is already powered {system.power.upper()}.")
        power, since = self._before.get(system.name, (None, 0))
        if what == "On" and power == "On" and time.monotonic() < since + self.refuses_on_for:
            return refusal(400, "The value conflicts with the state.", "Base.1.18.ActionParameterValueConflict")
        self._before[system.name] = (system.power, time.monotonic())
        return super().reset(system, what)


def call_for(provider, node, timeout=20):
    """As the engine makes one: just after a status."""
    deadline = datetime.now(UTC) + timedelta(minutes=10)
    return Call(id="step", node=node, status=provider.status(node), timeout=timeout, deadline=deadline)
