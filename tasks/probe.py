"""The task that `nodemend doctor` sends, to see Celery's round trip and what a worker may do."""

from nodemend._kube import permissions
from nodemend._kube.api import ApiError
from nodemend._records.intake import Reply
from nodemend._store import intake
from nodemend.tasks import runtime
from nodemend.tasks.app import app


@app.task(name="nodemend.probe", send_events=False)
def probe(reply_to: str, deletes_nodes: bool) -> None:
    worker = runtime.current()
    try:
        reply = Reply(names=permissions.missing(worker.cluster.api, "worker", "", deletes_nodes=deletes_nodes))
    except ApiError as error:
        reply = Reply(refusal=str(error))
    intake.answer(worker.redis, reply_to, reply)
