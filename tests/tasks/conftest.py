import pytest


@pytest.fixture
def dead(cluster, rack):
    """Makes a node behind a BMC, with a pod that has a volume, and lets it die."""

    def make(labels=None, **behaviour):
        node = rack.node(cluster, labels, **behaviour)
        node.database = node.pod_with_volume(f"data-{node.name}")
        node.renew_lease(ago=50)
        node.die()
        return node

    yield make
    rack.before = rack.after = lambda _: None
