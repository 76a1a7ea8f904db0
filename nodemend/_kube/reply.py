"""The API server's reply on a socket, parsed by llhttp."""

from collections.abc import Iterator
from socket import socket

from httptools import HttpResponseParser


class Reply:
    """Creating it waits for the status and the headers. The `on_` methods are the parser's."""

    def __init__(self, sock: socket) -> None:
        self.status, self.reason = 0, ""
        self.leaves_it_open = False  # the reply has come whole, and the connection can take another request
        self._headers: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        self._sock, self._parser, self._whole = sock, HttpResponseParser(self), False
        while self.status < 200:
            self._receive()

    def header(self, name: str) -> str:
        return self._headers.get(name.lower().encode(), b"").decode("latin-1").strip()

    def read(self) -> bytes:
        return b"".join(self.parts())

    def parts(self) -> Iterator[bytes]:
        """The body, as it comes."""
        while self._parts or not self._whole:
            if not self._parts:
                self._receive()
            parts, self._parts = self._parts, []
            yield from parts

    def _receive(self) -> None:
        if data := self._sock.recv(65536):
            self._parser.feed_data(data)
        elif self.status >= 200 and not (self.header("Content-Length") or self.header("Transfer-Encoding")):
            self._whole = True
        else:
            raise ConnectionError("the connection closed before the whole reply had come")
        if self._whole:
            del self._parser  # it refers to us, and the cycle would be work for the garbage collector

    def on_message_begin(self) -> None:
        self.reason, self._headers = "", {}

    def on_status(self, reason: bytes) -> None:
        self.reason += reason.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if self.status >= 200:  # the real reply follows an informational one
            self._whole, self.leaves_it_open = True, self._parser.should_keep_alive()
