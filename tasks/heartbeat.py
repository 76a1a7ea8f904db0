"""The task by which a worker proves to itself that it still consumes."""

from nodemend._store import heartbeats
from nodemend.tasks import runtime
from nodemend.tasks.app import app


@app.task(name="nodemend.pulse", send_events=False)
def pulse(worker: str, seconds: float) -> None:
    heartbeats.pulse(runtime.current().redis, worker, seconds)
