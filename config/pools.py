"""Pools: groups of nodes with a policy, a budget and windows of their own."""

from collections.abc import Iterator

from pydantic import Field

from nodemend.config.fields import Limit, Many, Name, Selector
from nodemend.config.policy import Overriding, Policy
from nodemend.config.sections import Check, Section
from nodemend.config.windows import Window

DEFAULT = "default"  # the pool of the nodes that are in no other


class PoolBudget(Section):
    max_concurrent: Many[Limit] = Field(
        [], description="How many of its nodes may be out of service. A percentage is of the pool."
    )
    max_unhealthy: Limit | None = Field(None, description="With more unhealthy nodes than this, its breaker is open.")


class Pool(Overriding):
    name: Name = Field(description="A unique name, of at most 58 characters. `default` takes no `nodes`.")
    nodes: Selector = Field(
        "", description="A selector for its nodes; by default, all. An earlier pool's nodes are left out."
    )
    policy: Policy = Field(Policy(), description="Any keys of the policy, for its runs. Only the keys given count.")
    budget: PoolBudget = PoolBudget()
    windows: Many[Window] | None = Field(None, description="Windows in place of the fleet's. `[]` means at any time.")

    def checks(self) -> list[Check]:
        return [self._default_is_the_rest]

    def _default_is_the_rest(self) -> Iterator[str]:
        if self.name == DEFAULT and self.nodes:
            yield f"the pool {DEFAULT} has the nodes that no other has; leave out `nodes`, or choose another name"
