"""The configurations that are compared."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.year.assumptions import BURN_IN_SECONDS, Cure
from nodemend.config.settings import Settings

_BURN_IN = {"timeout": f"{2 * BURN_IN_SECONDS}s", "pod": {"containers": [{"name": "test", "image": "burn-in"}]}}


@dataclass(frozen=True)
class Case:
    cure: Cure
    on_failure: Literal["hold", "park"]
    max_concurrent: int
    max_parked: str = "5%"
    drain_only: bool = False  # every fault has its node drained, until it clears

    def settings(self) -> Settings:
        budget = {"max_concurrent": self.max_concurrent, "max_parked": self.max_parked}
        verify = {"verify": {"jobs": ["burn-in"]}, "jobs": {"burn-in": _BURN_IN}}
        rules = [{"name": "drain", "event": {"isFatal": True}, "action": "drain"}] if self.drain_only else []
        return Settings.model_validate({"on_failure": self.on_failure, "budget": budget, "rules": rules, **verify})


# Nothing that the engine does then changes when a fault ends, so its history must be the trace's.
DRAIN_ONLY = Case(Cure.NOTHING, "hold", 40, drain_only=True)
CASES = (
    *(Case(Cure.SHORT, "hold", places) for places in (5, 10, 20, 40)),
    *(Case(Cure.SHORT, "park", places, "5%") for places in (5, 10, 20)),
    *(Case(Cure.SHORT, "park", places, "10%") for places in (2, 5, 10)),
    *(Case(Cure.NOTHING, "hold", places) for places in (10, 40)),
    *(Case(Cure.NOTHING, "park", 10, parked) for parked in ("5%", "10%")),
    Case(Cure.MOST, "hold", 10),
    Case(Cure.MOST, "park", 10, "10%"),
)
