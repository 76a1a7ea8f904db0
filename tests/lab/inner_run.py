"""What test_leftovers.py runs in a lab of its own: a machine that nothing switches off."""

import json
import sys

from nodemend._programs import installer
from tests.harness.waiting import until
from tests.lab import cgroups, host, images, network
from tests.lab.machine import Machine

_NO_CLUSTER = {
    "current-context": "none",
    "contexts": [{"name": "none", "context": {"cluster": "none"}}],
    "clusters": [{"name": "none", "cluster": {"server": f"https://{network.ADDRESS}"}}],
}


def test_fails_at_the_first_line_of_input(stack):
    folder, programs = host.folder(), installer.install(installer.CONTROL_PLANE)
    network.add_bridge(stack)
    (folder / "images").mkdir()
    images.write_busybox(folder / "images/busybox.tar")
    machine = Machine("n1", 1, folder, programs=programs, images=folder / "images", kubeconfig=json.dumps(_NO_CLUSTER))
    machine.power_on()
    until(lambda: cgroups.find(f"{folder.name}-n1/kubepods"), machine.logs)
    print(f"\nrunning in {folder}", flush=True)
    assert not sys.stdin.readline()
