"""What the API adds to a request, and how it serves many callers in a large fleet."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import urllib3

from benchmarks.figures import Figure
from benchmarks.rig import Rig
from nodemend import Client

_NODES, _CALLERS, _PAGES_EACH = 5000, 20, 40
_POOLS = [{"name": name, "nodes": f"pool={name}"} for name in ("a", "b")]
_RBAC = "/apis/rbac.authorization.k8s.io/v1"


def account(rig: Rig, name: str, verbs: list[str], pools: list[str]) -> str:
    """A service account's token."""
    accounts, metadata = "/api/v1/namespaces/default/serviceaccounts", {"name": name}
    rig.objects.create(accounts, {"metadata": metadata})
    rule = {"apiGroups": ["nodemend.io"], "resources": ["pools"], "verbs": verbs, "resourceNames": pools}
    rig.objects.create(f"{_RBAC}/clusterroles", {"metadata": metadata, "rules": [rule]})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
    rig.objects.create(f"{_RBAC}/clusterrolebindings", {"metadata": metadata, "roleRef": role, "subjects": subjects})
    return str(rig.objects.create(f"{accounts}/{name}/token", {"spec": {"audiences": ["nodemend"]}})["status"]["token"])


def api_request(stack: ExitStack) -> Iterator[Figure]:
    """The caller has one pool, which takes the most reviews. The API keeps their answers for 5 s."""
    rig = Rig(stack)
    token = account(rig, "team", ["get", "cordon", "drain", "reboot", "steer"], ["default"])

    def submit(client: Client, pause: float) -> float:
        [name] = rig.add_nodes(1, 0)
        time.sleep(pause)
        began = time.perf_counter()
        run = client.submit(name, "cordon")
        took = time.perf_counter() - began
        rig.client.refresh([run])[0].wait(60)
        return took * 1000

    with rig.engine(pools=_POOLS):
        remote = Client(server=rig.api_url, token=token)
        samples = {
            "through Redis": [submit(rig.client, 0.1) for _ in range(32)][1:],
            "through the API": [submit(remote, 0.1) for _ in range(32)][1:],
            "through the API, with no review kept": [submit(remote, 5.5) for _ in range(7)],
        }
    yield Figure("Client.submit", "ms", samples)


def api_pages(stack: ExitStack) -> Iterator[Figure]:
    """Every node has a queued run. Each caller asks for its next page as soon as it has one."""
    rig = Rig(stack, node_lifecycle=False)
    names = rig.add_nodes(_NODES, 0)
    tokens = [account(rig, f"caller-{n}", ["get"], ["default"] * (n % 2)) for n in range(_CALLERS)]
    with rig.engine(pools=_POOLS):
        rig.client.pause()
        rig.client.submit_batch(names, "reboot")
        rig.time_until_quiet()
        samples = {}
        for route in ("nodes", "runs"):
            with ThreadPoolExecutor(_CALLERS) as callers:
                rounds = [list(callers.map(partial(_page_through, rig, route), tokens)) for _ in range(3)]
            times = [[took for caller in one for took in caller] for one in rounds]
            samples[f"{route}, the 95th percentile"] = [statistics.quantiles(one, n=20)[-1] for one in times]
            samples[f"{route}, the median"] = list(map(statistics.median, times))
        yield Figure(f"A page of 100, with {_NODES:,} nodes and {_CALLERS} callers", "ms", samples)
        yield Figure("The API's memory then", "MB", {"peak": [rig.api_megabytes()]})


def _page_through(rig: Rig, route: str, token: str) -> list[float]:
    times, cursor = [], None
    with urllib3.PoolManager(headers={"Authorization": f"Bearer {token}"}, retries=False) as http:
        for _ in range(_PAGES_EACH):
            url = f"{rig.api_url}/api/v1/{route}" + (f"?cursor={cursor}" if cursor else "")
            took, body = timed(partial(get, http, url))
            cursor = json.loads(body[body.rindex(b'"next":') + 7 : -1])  # decoding it all would load the two cores
            times.append(took * 1000)
    return times


def get(http: urllib3.PoolManager, url: str) -> bytes:
    response = http.request("GET", url)
    if response.status != 200:
        raise RuntimeError(f"{url} got {response.status}: {response.data[:300]!r}")
    return response.data


def timed(ask: Callable[[], bytes]) -> tuple[float, bytes]:
    began = time.perf_counter()
    answer = ask()
    return time.perf_counter() - began, answer
