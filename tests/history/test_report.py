"""From states of Nodes to figures, on both databases. Times are in hours."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from msgspec.structs import replace

from nodemend._history import lemons, machines, pruning, report, tables
from nodemend._history.database import Database
from nodemend._records.journal import FaultState, NodeState
from nodemend.config.history import Lemons

HOUR, START = 3600, 1_800_000_000
UUID = "11111111-2222-3333-4444-555555555555"


class History:
    def __init__(self, url):
        self.database, self._states = Database(url), {}
        self.database.migrate("cluster", START)

    def at(self, hour, node="n1", *, faults=(), **fields):
        """A fault is a cause, or a cause and the hour since which it is reported. Only a node's identity lasts."""
        kept = {name: fields.pop(name) for name in ("pool", "gpus", "system_uuid") if name in fields}
        self._states[node] = base = replace(
            self._states.get(node, NodeState(uid=node, node=node, pool="a", gpus=8)), **kept
        )
        pairs = [fault if isinstance(fault, tuple) else (fault, hour) for fault in faults]
        standing = tuple(FaultState(cause, cause, cause, START + since * HOUR) for cause, since in pairs)
        times = {name: START + fields.pop(name) * HOUR for name in list(fields) if name.endswith("_at")}
        state = replace(
            base, at=START + hour * HOUR, faults=standing, **{"out_for": "fault" * bool(faults)} | fields | times
        )
        with self.database.writing() as connection:
            for _ in range(2):  # as after a lost reply from Redis
                machines.apply(connection, state, START)

    def report(self, since=0, until=100, pools=None):
        with self.database.reading() as connection:
            return report.report(
                connection, START + since * HOUR, START + until * HOUR, pools, Lemons(), START + 100 * HOUR
            )

    def lemons(self, hour, **rule):
        with self.database.reading() as connection:
            return [
                (one.lemon.node, one.lemon.episodes)
                for one in lemons.find(connection, Lemons(**rule), START + hour * HOUR)
            ]


@pytest.fixture(params=["sqlite", "postgresql"])
def history(request, tmp_path):
    on_sqlite = request.param == "sqlite"
    history = History(f"sqlite:///{tmp_path}/h.db" if on_sqlite else request.getfixturevalue("postgres").new_database())
    history.at(0)
    yield history
    history.database.close()


def figures(found, *names):
    return tuple(getattr(found, name) for name in names)


def test_the_migrations_make_the_tables_that_the_code_uses(history):
    with history.database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    assert history.database.migrate("cluster", START + 1) is False


def test_time_in_which_faults_and_planned_work_overlap_counts_once(history):
    history.at(5, out_for="planned")
    history.at(10, faults=[("xid", 9)])
    history.at(12, faults=["xid", "nic"])
    history.at(15, faults=["nic"])
    history.at(20, out_for="fault", step="restart by bmc")
    history.at(21, ended_at=21, ended_by="reboot")

    found = history.report()

    names = ("fault_node_hours", "fault_gpu_hours", "planned_gpu_hours", "open_fault_node_hours", "availability")
    assert figures(found.total, *names) == (12, 96, 32, 11, 0.84)
    assert figures(found.total, "faults", "faulty_machines", "repairs", "repair_median_hours") == (2, 1, 1, 12)
    assert [(one.cause, one.faults, one.fault_node_hours) for one in found.causes] == [("xid", 1, 12), ("nic", 1, 0)]
    assert [(one.cause, one.cure) for one in found.cures] == [("xid", "restart by bmc")]
    assert figures(found.machines[0], "episodes", "faults") == (1, 2)


@pytest.mark.parametrize(
    ("since", "until", "wanted"),
    [
        (0, 15, (15, 5, 1, 0)),
        (15, 25, (10, 5, 0, 1)),
        (25, 500, (75, 10, 1, 0)),
        (-50, 5, (5, 0, 0, 0)),
        (-50, -10, (0, 0, 0, 0)),
        (200, 300, (0, 0, 0, 0)),
    ],
)
def test_a_period_has_its_share_of_hours_the_faults_that_began_and_the_repairs_that_ended(
    history, since, until, wanted
):
    history.at(10, faults=["xid"])
    history.at(20)
    history.at(90, faults=["xid"])

    assert figures(history.report(since, until).total, "node_hours", "fault_node_hours", "faults", "repairs") == wanted


@pytest.mark.parametrize(
    ("during", "ending", "cure", "unattended"),
    [
        ({}, {}, "recovery", 1),
        ({}, {"ended_at": 1, "ended_by": "release"}, "recovery", 1),
        ({"asked_at": 1}, {"ended_at": 20, "ended_by": "power_cycle by bmc"}, "power_cycle by bmc", 1),
        ({"asked_at": 15}, {"ended_at": 20, "ended_by": "power_cycle by bmc"}, "power_cycle by bmc", 0),
        ({"awaits_person": True}, {"ended_at": 20, "ended_by": "recovery"}, "recovery", 0),
        ({}, {"ended_at": 20, "ended_by": "verify"}, "verify", 0),
        ({}, {"ended_at": 20, "ended_by": "release"}, "release", 0),
        ({"step": "terminate by ec2"}, {"gone": True}, "terminate by ec2", 1),
        ({"step": "restart by bmc"}, {"gone": True}, None, None),
        ({}, {"ended_at": 20, "ended_by": ""}, None, None),
    ],
)
def test_what_counts_as_a_repair_and_as_one_with_no_person(history, during, ending, cure, unattended):
    history.at(10, faults=["xid"])
    history.at(15, faults=["xid"], **during)
    history.at(20, **ending)

    found = history.report()

    assert ([one.cure for one in found.cures], found.total.repaired_unattended) == ([cure] * bool(cure), unattended)
    assert (found.total.fault_node_hours, found.total.node_hours) == (10, 20 if "gone" in ending else 100)


def test_a_node_that_changes_its_pool_takes_only_its_future_along(history):
    history.at(10, faults=["xid"])
    history.at(14, faults=["xid"], pool="b", gpus=7)
    history.at(20)

    a, b = history.report().pools

    names = ("gpu_hours", "fault_gpu_hours", "faults", "repair_median_hours")
    assert (figures(a, *names), figures(b, *names)) == ((112, 32, 1, None), (688, 48, 0, 10))
    assert (history.report().total.machines, history.lemons(50, faults=1)) == (1, [("n1", 1)])
    assert (history.report(pools=["a"]).pools, history.report(pools=["a"]).machines[0].pool) == ((a,), "a")


def test_a_clock_that_is_set_back_or_a_fault_that_is_dated_back_counts_no_hour_twice(history):
    history.at(10, faults=["xid"])
    history.at(20)
    history.at(15, faults=[("nic", 2)])
    history.at(30)

    assert figures(history.report().total, "fault_node_hours", "repair_median_hours", "repair_p90_hours") == (
        20,
        10,
        10,
    )


def test_a_lemon_is_a_machine_with_enough_episodes_lately_and_since_its_verify(history):
    for hour, node in ((10, "old"), (20, "old"), (30, "new")):
        history.at(hour - 1, node, system_uuid=UUID)
        history.at(hour, node, faults=["xid", "nic", "fan"])
        history.at(hour + 1, node, gone=hour == 20)

    assert (history.lemons(29), history.lemons(31), history.lemons(31, within="20h")) == ([], [("new", 3)], [])
    assert figures(history.report().machines[0], "node", "system_uuid", "faults", "lemon") == ("new", UUID, 9, True)
    history.at(40, "new", verified_at=39)
    history.at(50, "new", faults=["xid"], verified_at=39)
    assert (history.lemons(60), history.lemons(60, faults=1)) == ([], [("new", 1)])


def test_pruning_changes_no_figure_of_what_is_kept(history):
    history.at(1, "gone")
    history.at(2, "gone", faults=["xid"])
    history.at(3, "gone", gone=True)
    history.at(40, faults=["xid"])
    history.at(60)
    before = history.report(since=50)

    with history.database.writing() as connection:
        assert pruning.prune(connection, START + 50 * HOUR) is False
        assert [row.node for row in connection.execute(tables.machines.select())] == ["n1"]

    assert history.report().total == before.total
