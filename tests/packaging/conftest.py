import tempfile
from pathlib import Path

import pytest

from tests.packaging.chart import Helm, Release


@pytest.fixture
def helm(tmp_path):
    return Helm(tmp_path)


@pytest.fixture
def release(stopped, cluster):
    with tempfile.TemporaryDirectory() as folder:  # short enough for a Unix socket
        release = Release(cluster, Path(folder))
        yield release
        for log in release.folder.glob("*/log"):
            print(log.read_text())
        release.clear()
