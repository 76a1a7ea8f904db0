import signal
import time
from contextlib import suppress
from pathlib import Path

PATIENCE = 45


def until(condition, describe=lambda: "", seconds=PATIENCE):
    """Return the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds}s. {describe()}"
        time.sleep(min(0.02 + waited / 20, 0.15))  # looks cost CPU that the engine needs
    return value


def await_next_second():
    """The API server's times have whole seconds. After this, what happens is later than all that came before."""
    second = int(time.time())
    until(lambda: int(time.time()) > second)


def freeze(child):
    """Returns once every thread has stopped. Until one of them has taken the signal, the others run on."""
    child.process.send_signal(signal.SIGSTOP)
    until(lambda: child.exit_code is not None or _thread_states(child.process.pid) == {"T"})


def _thread_states(pid):
    states = set()
    for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has just ended
            states.add(stat.read_text().rpartition(") ")[2][0])
    return states
