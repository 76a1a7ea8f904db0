"""Reads the body of an HTTP request, within its limits."""

import asyncio
import zlib
from dataclasses import dataclass

from aiohttp import web
from aiohttp.http import HttpProcessingError

from nodemend._errors import InvalidInputError
from nodemend._intake.documents import BODY_BYTES, TOO_LARGE
from nodemend.workers.intake.intake import SMALL_BYTES
from nodemend.workers.intake.listener import CONNECTION
from nodemend.workers.intake.refusals import BusyError, RefusalError
from nodemend.workers.intake.slots import Rank, Slots

_SMALL_SECONDS = 30
_GZIP_MEMBERS = 64
_ENCODINGS = ("identity", "gzip", "deflate")


@dataclass(frozen=True)
class Body:
    """It stays compressed while it waits for its turn."""

    sent: bytes
    encoding: str

    def size(self) -> int:
        """A large compressed body counts as the largest that is allowed."""
        if self.encoding == "identity":
            return len(self.sent)
        if len(self.sent) <= SMALL_BYTES and (size := len(self._inflated(SMALL_BYTES))) <= SMALL_BYTES:
            return max(size, len(self.sent))
        return BODY_BYTES

    def content(self) -> bytes:
        """It is cut off just past the limit."""
        return self.sent if self.encoding == "identity" else self._inflated(BODY_BYTES)

    def _inflated(self, limit: int) -> bytes:
        content, rest = b"", self.sent
        for _ in range(_GZIP_MEMBERS):
            inflater = zlib.decompressobj(self._window_bits())
            try:
                content += inflater.decompress(rest, limit + 1 - len(content))
            except zlib.error:
                break
            rest = inflater.unused_data
            if len(content) > limit or (inflater.eof and not rest):
                return content
        raise InvalidInputError(f"the body is not valid {self.encoding}")

    def _window_bits(self) -> int:
        if self.encoding == "gzip":
            return 16 + zlib.MAX_WBITS
        has_header = self.sent and self.sent[0] & 0xF == zlib.DEFLATED  # clients disagree on whether deflate has one
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS


class Bodies:
    def __init__(self) -> None:
        self._large = Slots(6, capacity=64, patience=1)

    async def read(self, request: web.Request, rank: Rank) -> Body:
        encoding = request.headers.get("Content-Encoding", "").lower()
        if encoding in ("br", "zstd"):
            raise RefusalError(400, f"Content-Encoding: {encoding} is not supported; use gzip or deflate")
        if (request.content_length or 0) > BODY_BYTES:
            raise RefusalError(413, TOO_LARGE)
        try:
            sent = await self._receive(request, rank)
        except TimeoutError:
            raise BusyError("the batch arrived too slowly; try again") from None
        except (web.RequestPayloadError, HttpProcessingError, OSError):
            raise RefusalError(400, "the body could not be read") from None
        if len(sent) > BODY_BYTES:
            raise RefusalError(413, TOO_LARGE)
        return Body(sent, encoding if encoding in _ENCODINGS else "identity")

    async def _receive(self, request: web.Request, rank: Rank) -> bytes:
        data = bytearray()
        try:
            if (request.content_length or 0) <= SMALL_BYTES:  # a chunked body gives no length
                async with asyncio.timeout(_SMALL_SECONDS):
                    await _read_into(data, request, SMALL_BYTES)
            if not request.content.at_eof():
                async with self._large.hold(rank):
                    with request[CONNECTION].streaming():
                        await self._large.receive(_read_into(data, request, BODY_BYTES), grace=2)
            return bytes(data)
        finally:
            data.clear()  # aiohttp keeps a connection's error, and with it this frame


async def _read_into(data: bytearray, request: web.Request, limit: int) -> None:
    while len(data) <= limit and (chunk := await request.content.readany()):
        data += chunk
