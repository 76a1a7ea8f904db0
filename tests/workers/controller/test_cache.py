from nodemend._records.objects import Meta, Node
from nodemend.config.settings import Settings
from nodemend.workers.controller.cache import Cache


def node(version):
    return Node(metadata=Meta(name="gpu-7", uid="uid", resource_version=str(version)))


def test_a_late_answer_does_not_bring_back_a_deleted_node_but_a_list_does():
    cache = Cache(Settings())
    cache.update(node(1))
    cache.update(node(3), gone=True)

    cache.update(node(2))
    assert cache.node("gpu-7") is None

    cache.replace_all([node(2)], 2)
    assert cache.node("gpu-7") == node(2)
