"""Streams share the text of a change. These take turns by hand, since a real API cannot be held between two of them."""

import asyncio
import threading
from types import SimpleNamespace

import pytest
from msgspec import Struct

from nodemend.workers.api import stream
from nodemend.workers.api.directory import Listed
from nodemend.workers.api.models import ChangesQuery
from nodemend.workers.api.reader import Reader
from nodemend.workers.api.subscribers import Changes, Subscribers


class Shown(Struct):
    node: str
    pool: str


class Api:
    """It has one node. `written` has its pool each time that its text was written."""

    def __init__(self):
        self.pool, self.written = "a", []
        self.stop, self.subscribers = threading.Event(), Subscribers()
        self.directory = SimpleNamespace(get=self._listed, names=lambda: ["gpu-1"], pool=lambda _: self.pool)

    def _listed(self, name):
        return Listed(name, "uid", {}, self.pool, None, "True", False, False, 0, "", "")

    def shown_nodes(self, _, listed, labels):
        self.written += [one.pool for one in listed]
        return [Shown(one.name, one.pool) for one in listed]

    async def sent(self, change, pools):
        with self.subscribers.subscription("ops") as subscriber:
            lines = stream.Stream(Reader(SimpleNamespace(services=self), pools), ChangesQuery(), subscriber).lines()
            assert b"event: reset" in await anext(lines)
            subscriber.add(change)
            return await anext(lines)


@pytest.fixture
def api(monkeypatch):
    made = Api()
    monkeypatch.setattr(stream, "shown_nodes", made.shown_nodes)
    monkeypatch.setattr(stream, "_CHECK_SECONDS", 3600)
    return made


@pytest.mark.parametrize(("first_seen_in", "written"), [("a", ["a"]), ("b", ["b", "a"])])
def test_a_stream_takes_anothers_text_only_if_the_node_was_then_in_the_same_pool(api, first_seen_in, written):
    async def one_after_the_other():
        change = Changes(nodes={"gpu-1": {}})
        api.pool = first_seen_in
        to_all_pools = await api.sent(change, None)
        api.pool = "a"
        return to_all_pools, await api.sent(change, frozenset("a"))

    to_all_pools, to_one_pool = asyncio.run(one_after_the_other())

    assert f'"pool":"{first_seen_in}"' in to_all_pools.decode()
    assert '"pool":"a"' in to_one_pool.decode()
    assert api.written == written
