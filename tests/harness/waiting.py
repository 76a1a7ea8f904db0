import time

PATIENCE = 45


def until(condition, describe=lambda: "", seconds=PATIENCE):
    """Return the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds}s. {describe()}"
        time.sleep(0.03)
    return value
