"""Waits until nobody holds its input open, and then removes a lab's cgroups and its folder.

It is outside the lab and in a session of its own, so that whatever kills the lab leaves it running.
"""

import shutil
import sys
from pathlib import Path

from tests.lab import cgroups

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    sys.stdin.read()
    cgroups.remove(f"{folder.name}-*")
    shutil.rmtree(folder)
