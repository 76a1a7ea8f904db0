"""The task that follows a drain that was called off: a pod must not checkpoint and exit for it."""

from contextlib import suppress

from redis import RedisError

from nodemend._decisions.stages.drain import DEADLINE_ANNOTATION
from nodemend._kube.api import ApiError
from nodemend._records.keys import STATE_LABEL
from nodemend._store import receipts
from nodemend.tasks import runtime
from nodemend.tasks.app import app


@app.task(name="nodemend.tidy", send_events=False)
def clear_deadlines(name: str, receipt: str) -> None:
    """The controller sends it again until it finds the receipt."""
    worker = runtime.current()
    with suppress(ApiError, RedisError):
        node = worker.cluster.node(name)
        if node and node.labels.get(STATE_LABEL) != "running":  # a later drain tells its own deadline
            worker.cluster.unannotate_pods(name, DEADLINE_ANNOTATION)
        if receipt:
            receipts.leave(worker.redis, receipt)
