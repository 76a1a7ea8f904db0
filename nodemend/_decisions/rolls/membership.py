"""Which runs are planned work, and so follow a roll's order and options."""

from nodemend._decisions.stages import table
from nodemend._records.rolls import RollOptions
from nodemend._records.run import Run

RULES = "planned rules"  # in place of a batch's id
_NO_OPTIONS = RollOptions()


def roll_of(run: Run | None) -> str | None:
    """A fault that asks for a drain or more takes its run out of the roll, and so does a request for the node alone."""
    if run is None or run.urgent or run.direct or run.deletion or run.verification:
        return None
    if run.batch:
        return run.batch
    return RULES if run.automatic and (run.planned or run.roll) else None


def options_of(run: Run) -> RollOptions:
    return run.roll if run.roll and roll_of(run) else _NO_OPTIONS


def evicts(run: Run) -> bool:
    return run.action in table.BY_NAME["drain"].actions


def is_draining(run: Run) -> bool:
    """Or about to: no controller comes between a check and its drain."""
    return run.state == "running" and run.stage in ("check", "drain") and run.signal is None


def less_is_asked_too(run: Run) -> bool:
    """Of a queued run: whether a person also wants its node out of service, by a weaker request."""
    asked = [run.demands.get("person")]
    if run.batched:
        asked += run.batched.asks.values()
    if run.batched and run.batched.before:
        asked.append(run.batched.before.demands.get("person"))
    return any(demand and demand.wants != run.action for demand in asked)
