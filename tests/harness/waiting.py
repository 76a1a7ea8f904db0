import os
import signal
import time

PATIENCE = 45


def until(condition, describe=lambda: "", seconds=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds}s. {describe()}"
        time.sleep(0.03)
    return value


def freeze(child):
    """Returns once every thread has stopped. Until one of them has taken the signal, the others run on."""
    child.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, child.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
