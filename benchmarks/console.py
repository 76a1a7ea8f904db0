"""The console in Chromium, and what open streams cost a storm. The browser shares the cores with everything else."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import cycle, islice

import urllib3
from playwright.sync_api import Browser, Page

from benchmarks.api import account
from benchmarks.contenders import by_engine
from benchmarks.figures import Figure
from benchmarks.races import counting_cpu, time_reboot, warm
from benchmarks.rig import Rig
from nodemend._sandbox.fleet import labels_for
from tests.harness.browser import chromium, sign_in

_NODES, _STORM, _STREAMS, _PAIRS = 5000, 200, 50, 12
# The storms go round a few sets of nodes, which tells what a node's first change costs from what every change does.
_STORMS, _SETS = 15, 3
_POOLS = [{"name": name, "nodes": f"pool={name}"} for name in ("h100", "a100", "l40s")]
# Each of these ends once the browser has drawn the frame with the result.
_DRAWN = "await new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))"
_ONCE = f"""async condition => {{
    const holds = () => document.querySelector(condition);
    await new Promise(done => holds() ? done() : new MutationObserver(
        (_, observer) => holds() && (observer.disconnect(), done())
    ).observe(document, {{subtree: true, childList: true, attributeFilter: ["class"]}}));
    {_DRAWN};
    return [performance.now(), Date.now()];
}}"""
_FILTER = f"""async text => {{
    const field = document.querySelector(".nodes input"), began = performance.now();
    field.value = text;
    field.dispatchEvent(new Event("input"));
    {_DRAWN};
    return performance.now() - began;
}}"""
_TRANSFERRED = "performance.getEntries().reduce((sum, entry) => sum + (entry.transferSize ?? 0), 0)"
_SEARCHES = {
    "to one node": "gpu-4711",
    "to a fifth of them": "gpu-1",
    "to a rack": "r077",
    "to some in every rack": "7",
}


def console(stack: ExitStack) -> Iterator[Figure]:
    rig, browser = Rig(stack, node_lifecycle=False), stack.enter_context(chromium())
    names, token = _add_fleet(rig), account(rig, "viewer", ["get"], [])
    with rig.engine(pools=_POOLS):
        rig.time_until_quiet()
        loads = [_first_load(rig, browser, token) for _ in range(8)][1:]
        yield Figure(f"The map of {_NODES:,} nodes is drawn", "s", {"with no cache": [took for took, _ in loads]})
        yield Figure("The first load, compressed", "kB", {"with the nodes": [size for _, size in loads]})
        with _tab(rig, browser, token) as page:
            page.evaluate(_ONCE, f"[data-node={names[-1]}]")
            rest = iter(names[::100])
            shown = warm(lambda: _time_change(rig, page, next(rest)), 15)
            yield Figure("From a request to cordon until the map shows it", "ms", {"held": shown})
            times = {name: [_time_filter(page, text) for _ in range(7)] for name, text in _SEARCHES.items()}
            samples = {name: [there for there, _ in pairs] for name, pairs in times.items()}
            yield Figure(
                "A search", "ms", samples | {"cleared": [back for pairs in times.values() for _, back in pairs]}
            )
            heaps = {"before": [_heap_megabytes(page)]}
            for number in range(_STORMS):
                stormy = names[1 + number % _SETS :: _NODES // _STORM]
                rig.client.submit_batch(stormy, "reboot").wait(600)
                page.evaluate(_ONCE, ".map:not(:has(.look-running, .look-queued))")
                heaps[f"after storm {number + 1}"] = [_heap_megabytes(page)]
            yield Figure(f"The tab's heap, through storms of {_STORM} reboots", "MB", heaps)


def watched_storm(stack: ExitStack) -> Iterator[Figure]:
    """The machine's speed drifts, so the storms come in pairs, and the watched one goes first in every other pair."""
    rig = Rig(stack, node_lifecycle=False)
    _add_fleet(rig, _NODES - _STORM)
    tokens = [account(rig, f"viewer-{number}", ["get"], []) for number in range(10)]
    times: dict[int, list[float]] = {0: [], _STREAMS: []}
    cpu: dict[int, dict[str, list[float]]] = {0: {}, _STREAMS: {}}
    stack.enter_context(rig.engine(pools=_POOLS))
    time_reboot(rig, partial(by_engine, rig), _STORM, 5)  # connections open, and caches fill
    for streams in [0, _STREAMS, _STREAMS, 0] * (_PAIRS // 2):
        with ExitStack() as watching:
            heard = [watching.enter_context(_watch(rig, token)) for token in islice(cycle(tokens), streams)]
            times[streams].append(time_reboot(rig, counting_cpu(rig, partial(by_engine, rig), cpu[streams]), _STORM, 5))
            if any(sum(events) < _STORM for events in heard):
                raise RuntimeError(f"a stream has missed the storm: {list(map(sum, heard))}")
    yield Figure(f"{_STORM} reboots among {_NODES:,} nodes", "s", {f"with {n} streams": times[n] for n in times})
    ratios = [watched / alone for alone, watched in zip(*times.values(), strict=True)]
    yield Figure("The watched storm of each pair", "times", {"as long as the other": ratios})
    for streams, used in cpu.items():
        yield Figure(f"CPU for each node with {streams} streams", "ms", {f"by {p}": v for p, v in used.items()})


def _add_fleet(rig: Rig, size: int = _NODES) -> list[str]:
    def add(number: int) -> str:
        name = f"gpu-{number + 1}"
        rig.sandbox.machines.set(name, loses_devices=False)
        rig.objects.add_node(name, labels_for(number, _NODES), system_uuid=str(uuid.uuid4()))
        return name

    return list(rig.pool.map(add, range(size)))


@contextmanager
def _watch(rig: Rig, token: str) -> Iterator[list[int]]:
    """Opens the stream that a console does. The list grows by the number of nodes with a reboot in each read."""
    url, heard = f"{rig.api_url}/api/v1/changes?runs=false&label=rack", list[int]()
    response = urllib3.request("GET", url, headers={"Authorization": f"Bearer {token}"}, preload_content=False)

    def read() -> None:
        with suppress(urllib3.exceptions.HTTPError):
            while piece := response.read1(1 << 20):
                heard.append(piece.count(b'"action":"reboot"'))

    (reader := threading.Thread(target=read, daemon=True)).start()
    yield heard
    response.shutdown()
    reader.join()
    response.close()


@contextmanager
def _tab(rig: Rig, browser: Browser, token: str) -> Iterator[Page]:
    with browser.new_context(viewport={"width": 1920, "height": 1080}) as context:
        (page := context.new_page()).goto(f"{rig.api_url}/#/audit")
        sign_in(page, token)
        page.goto("about:blank")
        context.new_cdp_session(page).send("Network.clearBrowserCache")
        page.goto(f"{rig.api_url}/", wait_until="commit")
        yield page


def _first_load(rig: Rig, browser: Browser, token: str) -> tuple[float, float]:
    with _tab(rig, browser, token) as page:
        took, _ = page.evaluate(_ONCE, f"[data-node=gpu-{_NODES}]")
        return took / 1000, page.evaluate(_TRANSFERRED) / 1000


def _time_change(rig: Rig, page: Page, name: str) -> float:
    began = time.time()
    rig.client.submit(name, "cordon")
    _, drawn = page.evaluate(_ONCE, f".look-held[data-node={name}]")
    return float(drawn - began * 1000)


def _time_filter(page: Page, text: str) -> tuple[float, float]:
    return page.evaluate(_FILTER, text), page.evaluate(_FILTER, "")


def _heap_megabytes(page: Page) -> float:
    """JavaScript's and the document's, after a collection."""
    tools = page.context.new_cdp_session(page)
    tools.send("HeapProfiler.collectGarbage")
    usage = tools.send("Runtime.getHeapUsage")
    tools.detach()
    return float(usage["usedSize"] + usage["embedderHeapUsedSize"]) / 1e6
