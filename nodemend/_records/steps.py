"""What the controller and the workers tell each other about a run's steps, through Celery and Redis."""

from typing import Literal

from msgspec import Struct, field

from nodemend._records.objects import Node
from nodemend._records.versions import FIRST

# Stands among a node's volumes while they are not known. A worker that does not know it waits, as for a volume.
VOLUMES_UNKNOWN = "(the watch of VolumeAttachments is broken)"


class DeferredPatch(Struct):
    """A Node patch that a stage has left to the next stage's write."""

    records: dict[str, str]
    labels: dict[str, str | None]
    annotations: dict[str, str | None]
    events: list[str] = field(name="notices")


class StepMessage(Struct, kw_only=True):
    """The argument of every task in the chain."""

    version: int = FIRST  # at least its run's, so that a worker which could not read the run drops the message
    run: str
    token: str  # of the lease under which the chain was sent
    node: Node  # as last seen: every write is conditional on it, so a stale one costs only a second look
    deferred: DeferredPatch | None = field(default=None, name="unwritten")
    took: dict[str, float] = {}  # the seconds of each stage that has deferred its write
    boot: str = ""  # a Boot's JSON, if the controller has seen the boot ID change
    api_server_away_at: float = 0  # when the controller last could not reach the API server
    closing_text: str = field(default="", name="farewell")  # instead of a step: why its row in Flower is over


class StepCache(Struct, omit_defaults=True):
    """What a run's steps note for each other. Losing it costs time, never safety."""

    run: str = ""
    node_version: int = 0  # a snapshot of the Node older than this is stale
    errors: int = 0  # in a row
    write_each: bool = False  # a write that stood for several stages failed, so each now makes its own
    announced: set[str] = set()  # the Events and log lines that have been written
    pods_seen: set[str] | None = None
    returns: dict[str, int] = {}  # by owner: how many times new pods turned up
    refused_since: dict[str, float] = {}  # by pod UID
    volumes_in_doubt: bool = False  # its pods had more claims than the controller's watch had attachments
    healthy_since: float | None = None
    ready_transition: str = ""
    no_result_since: dict[str, float] = {}  # by intent id
    logins_refused: int = 0  # in a row, by a machine that is owed a power-on
    login_again_at: float = 0
    login_refusal: str = ""
    refused_in_check: dict[str, str] = {}  # by provider: what it said of the login
    # The run's `untainted`, and when a step first saw it: its write may be slow.
    untainted: tuple[float, float] = (0, 0)
    job_trouble: tuple[str, float] = ("", 0)  # a Job that is not getting started, and since when


class WakeOn(Struct, omit_defaults=True):
    """What, besides the Node and its volumes, should wake a waiting run."""

    all_gone: list[str] = []  # pod UIDs
    any_changed: list[str] = []  # pod UIDs
    budgets_in: list[str] = []  # namespaces
    budgets: list[str] | None = None  # of those, the ones that select a refused pod


class StepReport(Struct, omit_defaults=True, kw_only=True):
    """What a worker tells the controller as it requeues a run."""

    node: str
    run: str
    stage: str = ""
    step: int = 0  # of the ladder
    code: str = ""  # empty if the run is not waiting
    message: str = ""
    summary: str | None = None  # the parts of the message
    details: tuple[str, ...] | None = None
    wake_on: WakeOn = field(default_factory=WakeOn, name="interest")


class CallResult(Struct, frozen=True, omit_defaults=True):
    """What became of an intent to call a provider."""

    state: Literal["running", "returned", "raised", "refused", "unused", "doubt"]
    error: str = ""
    problem: str = ""  # the kind of a refusal
    receipt: str = ""
