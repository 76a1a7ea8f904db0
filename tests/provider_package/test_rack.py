import pytest
from rack_provider import RackProvider, RackSettings

from nodemend.providers import NodeInfo
from nodemend.providers.conformance import MachineConformance


class TestRack(MachineConformance):
    kind, methods = RackProvider, ["power_cycle"]
    node, neighbour = NodeInfo(name="gpu-1"), NodeInfo(name="gpu-2")

    @pytest.fixture(autouse=True)
    def _far_end(self, tmp_path):
        self.rack = tmp_path / "rack"
        self.rack.mkdir()
        for name in ("gpu-1", "gpu-2"):
            (self.rack / name).write_text("on\n")
        self.provider = RackProvider(RackSettings(folder=self.rack), kubernetes=None)

    def effects(self):
        outlets = sorted(self.rack.iterdir())
        return [(outlet.name, f"power_{power}") for outlet in outlets for power in outlet.read_text().split()[1:]]

    def cut_off(self):
        self.rack = self.rack.rename(self.rack.with_name("elsewhere"))
