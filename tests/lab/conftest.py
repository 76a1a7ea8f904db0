from contextlib import ExitStack

import pytest

from tests.lab import images
from tests.lab.lab import Lab
from tests.lab.workloads import Workloads


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    archive = tmp_path_factory.mktemp("images") / "server.tar"
    images.write_busybox(archive, "lab.invalid/server:1")
    with ExitStack() as stack:
        yield Lab(stack, services=True, archives=[archive])


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def machines(lab):
    """n1 and n2, new and in their first boot."""
    yield lab.add_machines("n1", "n2")
    for machine in list(lab.machines.values()):
        print(machine.logs())
        lab.remove_machine(machine)


@pytest.fixture
def workloads(lab):
    workloads = Workloads(lab.objects)
    yield workloads
    workloads.clear()
