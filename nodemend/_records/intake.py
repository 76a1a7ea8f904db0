"""What clients ask of the controller through the intake stream, and its replies.

A controller removes an entry that it cannot decode, and ignores fields that it does not know. So an input's version is
not in the entry but in the name of its stream, and a newer one waits there, unseen, for a newer controller.
"""

from typing import Any, get_args

from msgspec import Struct

from nodemend._records import versions
from nodemend._records.health_events import HealthEvent
from nodemend._records.reports import Preview

FLEET = ""  # in place of a node's name, for an input about them all


class _Input(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    id: str
    node: str
    by: str = ""
    reason: str = ""
    force: bool = False
    batch: str = ""
    at: float = 0  # when Redis accepted it, by Redis's clock


class Request(_Input, tag="request", kw_only=True):
    action: str
    policy: dict[str, Any] = {}
    in_window: bool = False

    def asked(self) -> dict[str, Any]:
        """The fields that its run, status and outcome all take from it."""
        same = {name: getattr(self, name) for name in ("id", "action", "reason", "by", "batch")}
        return same | {"created": self.at}


class Command(_Input, tag="command", kw_only=True):
    verb: str


class Query(_Input, tag="query", kw_only=True):
    node: str = FLEET
    about: str  # nodes, preview or permissions
    selector: str = ""
    names: list[str] = []
    request: Request | None = None


class HealthEvents(_Input, tag="events", kw_only=True):
    """One node's share of a batch of health events."""

    events: list[HealthEvent]


Input = Request | Command | HealthEvents | Query
OPEN_FAULTS = 128  # on one node


class Reply(Struct, omit_defaults=True):
    """The controller's answer to a command or a query."""

    refusal: str = ""
    run: str = ""
    names: list[str] = []
    previews: list[Preview] = []


def needed_version(given: Input) -> int:
    request = given.request if isinstance(given, Query) else given
    if not (isinstance(request, Request) and request.policy):
        return versions.needed(given)
    from nodemend._records.snapshots import Policy  # loads pydantic, as checking the policy already has

    return max(versions.needed(given), versions.needed_for_keys(Policy, request.policy))


def newest_version() -> int:
    from nodemend._records.snapshots import Policy

    return max(map(versions.newest, (*get_args(Input), Policy)))
