"""The task events that make a stage's row in Flower."""

from typing import Any

from celery.worker.consumer import Consumer
from celery.worker.request import Request

from nodemend.tasks.messages import TaskState

_FLUSH_SECONDS = 0.5
_EVENTS = {TaskState.WAITING: "task-retried", TaskState.FAILED: "task-failed", TaskState.STOPPED: "task-revoked"}


def event_for(state: TaskState, text: str) -> tuple[str, dict[str, Any]]:
    if state in (TaskState.DONE, TaskState.GOES_ON):
        return "task-succeeded", {"result": text, "exception": "", "runtime": 0}
    return _EVENTS[state], {"exception": text, "traceback": ""}


class StageRequest(Request):
    """Reports a wait as RETRY and a failure as FAILURE, without the cost and the noise of a traceback."""

    def send_event(self, type: str, **fields: Any) -> None:
        can_wait = type == "task-started"
        if type == "task-succeeded":
            state, _, text = fields.pop("result").partition(" ")
            type, shown = event_for(TaskState(state), text)
            fields, can_wait = shown | fields, state == TaskState.GOES_ON
        super().send_event(type, **fields)
        # Where the chain stops, a later event from another worker must not overtake this one, nor a crash lose it.
        if self.eventer and not can_wait:
            self.eventer.flush()


class BatchingConsumer(Consumer):
    """Sends the task events that can wait on a timer. Sent as they come, they take a tenth of a busy worker's time."""

    event_dispatcher: Any

    def on_send_event_buffered(self) -> Any:
        pass

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.call_repeatedly(_FLUSH_SECONDS, self._flush)
        hub.on_close.add(self._flush)

    def _flush(self, *_: object) -> None:
        if self.event_dispatcher:
            self.event_dispatcher.flush()
