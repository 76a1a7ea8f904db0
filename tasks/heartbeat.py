"""The task by which a worker proves to itself that it still consumes."""

from nodemend._store import heartbeats
from nodemend.tasks import runtime
from nodemend.tasks.app import app


@app.task(name="nodemend.pulse", send_events=False)
def heartbeat(worker: str, seconds: float) -> None:
    heartbeats.heartbeat(runtime.current().redis, worker, seconds)
