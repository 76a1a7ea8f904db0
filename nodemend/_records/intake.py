"""What clients ask of the controller through the intake stream, and its replies.

A controller removes an entry that it cannot decode, and ignores fields that it does not know. So an input's version is
not in the entry but in the name of its stream, and a newer one waits there, unseen, for a newer controller.
"""

from typing import Annotated, Any, get_args

from msgspec import Struct

from nodemend._records import versions
from nodemend._records.health_events import HealthEvent
from nodemend._records.reports import Preview
from nodemend._records.versions import Since

FLEET = ""  # in place of a node's name, for an input about them all

Grant = dict[str, list[str]]  # the verbs that the API's caller has, by pool. `_decisions/rights.py` has the rules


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
    # A batch's options. 0 stands for none.
    max_concurrent: Annotated[int, Since(2)] = 0
    canary: Annotated[int, Since(2)] = 0
    when_idle: Annotated[float, Since(2)] = 0  # seconds
    grant: Annotated[Grant | None, Since(2)] = None

    def asked(self) -> dict[str, Any]:
        """The fields that its run, status and outcome all take from it."""
        same = {name: getattr(self, name) for name in ("id", "action", "reason", "by", "batch")}
        return same | {"created": self.at}


class Command(_Input, tag="command", kw_only=True):
    verb: str
    duration: str = ""  # of an `extend`
    policy: Annotated[dict[str, Any], Since(2)] = {}  # of a `retry`, a `verify` or a `fence`
    confirm_off: Annotated[bool, Since(2)] = False  # of a `fence`
    grant: Annotated[Grant | None, Since(2)] = None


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
PORTION = 500  # the weight of one node's inputs that the controller takes at a time, between its other work
_LIGHTEST = 5


def weight_of(event: HealthEvent | None) -> int:
    """Roughly the work that it takes, in faults. None stands for a request or a command."""
    if event is None:
        return _LIGHTEST
    return max((len(event.entities_impacted) or 1) * (len(event.error_code) or 1), _LIGHTEST)


class Reply(Struct, omit_defaults=True):
    """The controller's answer to a command or a query."""

    refusal: str = ""
    run: str = ""
    done: str = ""  # what a command did, where its run's message would not say that
    names: list[str] = []
    previews: list[Preview] = []
    providers: list[str] = []  # those that a worker's settings name
    jobs: dict[str, str] = {}  # likewise, each with what the API server has against it


def needed_version(given: Input) -> int:
    request = given.request if isinstance(given, Query) else given
    if not (isinstance(request, Request | Command) and request.policy):
        return versions.needed(given)
    from nodemend._records.snapshots import Policy  # loads pydantic, as checking the policy already has

    return max(versions.needed(given), versions.needed_for_keys(Policy, request.policy))


def newest_version() -> int:
    from nodemend._records.snapshots import Policy

    return max(map(versions.newest, (*get_args(Input), Policy)))
