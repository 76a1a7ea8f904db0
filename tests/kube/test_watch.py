import threading

import pytest

from nodemend._kube.api import Api
from nodemend._kube.cluster import NODES
from nodemend._kube.watch import Watch
from nodemend._records.objects import Node
from tests.harness.waiting import until


@pytest.mark.parametrize(("status", "cause"), [(403, "got 403"), (200, "ended at once")])
def test_a_watch_has_its_problem_through_each_new_list_until_it_stays_open(proxy, request, status, cause):
    at_each_list, stop = [], threading.Event()
    request.addfinalizer(stop.set)
    proxy.refuse = lambda asked: status if "watch" in asked.query else None
    api = Api.connect(kubeconfig=proxy.kubeconfig)
    watch = Watch(api, NODES, Node, lambda *_: at_each_list.append(watch.problem), lambda *_: None, period=300)

    watch.start(stop)

    until(lambda: len(at_each_list) >= 3)
    assert [cause in problem for problem in at_each_list[:3]] == [False, True, True]
    proxy.refuse = lambda _: None
    until(lambda: not watch.problem)
