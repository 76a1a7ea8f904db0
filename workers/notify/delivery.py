"""A worker's thread for each receiver, so that none delays another, or a step.

The queue and the pause are in Redis, so any worker can carry on. A notification leaves the queue only once its receiver
has taken it. A worker that dies in between leaves it there, and it is sent again with the same id.
"""

import random
import threading
import time
from dataclasses import dataclass

import structlog
from redis import RedisError

from nodemend._store import capacity, outbox, set_aside, shared_clock
from nodemend._store.connection import Redis
from nodemend._store.outbox import Entry, Outbox, State
from nodemend._values import phrases
from nodemend.config.notify import Receiver
from nodemend.config.settings import Settings
from nodemend.providers import SetupError
from nodemend.workers.notify import channels
from nodemend.workers.notify.channels import Answer
from nodemend.workers.notify.messages import Composer
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_TURN_SECONDS = channels.SECONDS + 2
_IDLE_SECONDS, _LOOK_SECONDS, _CHECK_SECONDS = 2, 0.25, 10
_LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 60, 3600
_REFUSALS = (400, 413, 415, 422, 500)  # any other answer is about the receiver, and not about one notification
_TRIES_BEFORE_THE_NEXT = 5
# A chat gets a few messages at once, and then digests, ever more rarely until it has been quiet for a while.
_MESSAGES_AT_ONCE, _DIGEST_FROM = 5, 4
_SHORT_GAP, _FIRST_GAP, _LONGEST_GAP, _QUIET_SECONDS = 0.5, 15, 120, 60


def start(settings: Settings, connections: Connections) -> None:
    composer = Composer(connections.identity, settings.cluster_name)
    for receiver in settings.notify:
        delivery = Delivery(connections.redis, receiver, composer)
        threading.Thread(target=delivery.run, name=f"notify {receiver.name}", daemon=True).start()


def backoff(failures: int, retry_after: float) -> float:
    ours = min(2.0 ** min(failures - 1, 10), _LONGEST_BACKOFF) * random.uniform(0.5, 1)
    return max(ours, min(retry_after, _LONGEST_RETRY_AFTER))


def gap(messages: int) -> float:
    """After this many to a chat."""
    if messages < _MESSAGES_AT_ONCE:
        return _SHORT_GAP
    return min(_FIRST_GAP * 2.0 ** min(messages - _MESSAGES_AT_ONCE, 10), _LONGEST_GAP)


def counted(state: State, size: int, now: float) -> int:
    """The number of messages, once one with `size` notifications has gone. A digest shows a storm."""
    before = 0 if now - state.sent_at > gap(state.messages) + _QUIET_SECONDS else state.messages
    return max(before + 1, _MESSAGES_AT_ONCE if size >= _DIGEST_FROM else 0)


@dataclass
class Delivery:
    redis: Redis
    receiver: Receiver
    composer: Composer

    def __post_init__(self) -> None:
        self._outbox, self._what = Outbox(self.redis, self.receiver.name), phrases.RECEIVER + self.receiver.name
        self._said, self._bad_file, self._check_at = "", "", 0.0

    def run(self) -> None:
        while True:
            try:
                if time.monotonic() >= self._check_at:
                    self._check_files()
                self._turn()
            except RedisError:
                time.sleep(_LOOK_SECONDS)
            except Exception:  # the thread must outlast whatever its queue holds
                log.exception("cannot send a notification", receiver=self.receiver.name)
                time.sleep(_TURN_SECONDS)

    def _check_files(self) -> None:
        """So that `doctor` tells of a bad one before a ticket needs it. This also loads Apprise ahead of time."""
        problem, self._check_at = "", time.monotonic() + _CHECK_SECONDS
        try:
            channels.check(self.receiver)
        except SetupError as error:
            problem = str(error)
        if problem or self._bad_file:
            self._say(problem)
        self._bad_file = problem

    def _turn(self) -> None:
        if not self._outbox.await_any(_IDLE_SECONDS):
            return
        if taken_for := self._outbox.take_turn(_TURN_SECONDS):
            time.sleep(min(taken_for, _LOOK_SECONDS))
            return
        state = self._outbox.state()
        if not (waiting := self._outbox.oldest(outbox.KEPT if self.receiver.is_chat else len(state.passed_over) + 1)):
            self._outbox.end_turn(State(messages=state.messages, sent_at=state.sent_at), 0, [])
        elif self.receiver.is_chat:
            self._to_a_chat(waiting, state)
        else:
            self._as_a_cloud_event(waiting, state)

    def _to_a_chat(self, waiting: list[Entry], state: State) -> None:
        if len(waiting) < _DIGEST_FROM:
            waiting = waiting[:1]
        if (answer := self._send(waiting)).taken:
            messages = counted(state, len(waiting), now := shared_clock.now())
            self._outbox.end_turn(State(messages=messages, sent_at=now), gap(messages), waiting)
        else:
            self._back_off(state, answer)

    def _as_a_cloud_event(self, waiting: list[Entry], state: State) -> None:
        """In order. But one that a receiver chokes on must not keep all the others from it.

        No answer proves that a notification is at fault: a wrong secret gets a 400 too. Only taking another does.
        """
        if not (entry := next((one for one in waiting if one.id not in state.passed_over), None)):
            entry, state.passed_over = waiting[0], []
        answer = self._send([entry])
        others = [one for one in state.suspects if one != entry.id]
        keeps_refusing = answer.status in _REFUSALS and state.failures >= _TRIES_BEFORE_THE_NEXT
        if answer.taken:
            self._outbox.end_turn(State(suspects=[*others, *state.passed_over][-outbox.KEPT :]), 0, [entry])
        elif keeps_refusing and entry.id in state.suspects:
            log.error(f"{self._what}: dropped a notification, since {answer.text}", id=entry.notification.id)
            state.suspects = others
            self._outbox.end_turn(state, backoff(1, answer.retry_after), [entry], refused=True)
        else:
            if keeps_refusing:
                state.passed_over.append(entry.id)
            self._back_off(state, answer)

    def _back_off(self, state: State, answer: Answer) -> None:
        state.failures += 1
        self._outbox.end_turn(state, backoff(state.failures, answer.retry_after), [])

    def _send(self, entries: list[Entry]) -> Answer:
        answer = channels.send(self.receiver, [entry.notification for entry in entries], self.composer)
        self._say("" if answer.taken else answer.text)
        return answer

    def _say(self, problem: str) -> None:
        if problem != self._said:
            (log.warning if problem else log.info)(f"{self._what}: {problem or 'it works again'}")
        set_aside.forget(self.redis, self._what)
        if problem:
            with capacity.unless_full():
                set_aside.note(self.redis, self._what, problem)
        self._said = problem
