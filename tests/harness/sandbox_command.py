"""`nodemend sandbox`, as a user runs it."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

from tests.harness.engine import NODEMEND


@contextmanager
def usual_ports_taken():
    """Sandboxes that start together would all find these free. Many tests can hold them like this at once."""
    with ExitStack() as stack:
        for port in (5555, 8470, 8480):
            holder = stack.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            with suppress(OSError):
                holder.bind(("127.0.0.1", port))
        yield


@contextmanager
def running_sandbox(*flags, program=NODEMEND, **options):
    """Yields what it has printed as JSON."""
    command = [*program, "sandbox", "-o", "json", *flags]
    with usual_ports_taken(), subprocess.Popen(command, stdout=subprocess.PIPE, **options) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()
