from tests.harness.checker.taints import PENDING
from tests.harness.waiting import until


def pool(cluster, size, **behaviour):
    """Returns once the scheduler may use the nodes."""
    nodes = [cluster.node({"pool": cluster.namespace}, f"{cluster.namespace}-{n}", **behaviour) for n in range(size)]
    until(lambda: not any(node.get()["spec"].get("taints") for node in nodes))
    return nodes


def names(nodes):
    return [node.name for node in nodes]


def start(engine, jobs, name, nodes, *arguments, **options):
    """Returns once it runs, and the controller has seen all pods so far."""
    job = jobs.start(name, names(nodes), *arguments, **options)
    until(lambda: job.running)
    if options.get("gang", True):
        until(lambda: all(one.gangs for one in engine.client.preview(job.nodes, "terminate", max_concurrent=1)))
    return job


def effects(*nodes):
    """Of each one's pending taint."""
    found = ([one["effect"] for one in node.get()["spec"].get("taints", []) if one["key"] == PENDING] for node in nodes)
    return ["".join(some) for some in found]


def reaches_effects(nodes, wanted):
    until(lambda: effects(*nodes) == wanted, lambda: effects(*nodes))


def started(cluster):
    """The nodes, in the order in which they were cordoned."""
    writes = cluster.writes("nodes", verb="patch")
    return [one["objectRef"]["name"] for one in writes if one["requestObject"].get("spec", {}).get("unschedulable")]


def report(engine, batch, condition):
    return until(
        lambda: (roll := engine.client.roll(batch.id)) and condition(roll) and roll,
        lambda: engine.client.roll(batch.id),
    )


def flat(text):
    return " ".join(text.split())
