"""What the routes take. The types are checked here, and the meaning where `Client` checks it."""

from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Depends, Header, Path
from pydantic import BaseModel, ConfigDict, Field

from nodemend import _arguments as arguments
from nodemend._client import asking
from nodemend._csv import ReportTable
from nodemend._errors import InvalidInputError
from nodemend._records.intake import Command, Request
from nodemend._records.questions import PAGE_AT_MOST, Question
from nodemend._text import printable
from nodemend._values.actions import ACTIONS

_NODES_AT_MOST = 10_000
_FILTERS_AT_MOST = 100
_NAME = {"pattern": r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", "maxLength": 253, "examples": ["gpu-7"]}
_WHEN = "A time, such as 2027-01-04T22:00:00Z, or a duration ago, such as 12h."

CommandName = Literal["cancel", "retry", "park", "release", "verify", "extend", "fence"]
NodeName = Annotated[str, Field(json_schema_extra=dict(_NAME))]
_Nodes = Annotated[list[NodeName], Field(min_length=1, max_length=_NODES_AT_MOST)]
_Words = Annotated[list[str], Field(max_length=_FILTERS_AT_MOST)]
_Labels = Annotated[_Words, Field(description="The keys of the labels to show with a node, or `*` for all.")]
_Reason = Annotated[str, Field(description="Why; it is shown in the status, in Events and in the audit.")]
_Policy = Annotated[dict[str, Any] | None, Field(description="Keys of the policy, as in the settings.")]
_Params = Annotated[dict[str, Any] | None, Field(description="They reach the platform with the signal.")]
_Share = Annotated[int | str | None, Field(description="A number of nodes, or a share of the batch such as 10%.")]
_Duration = Annotated[str | float | None, Field(description="Such as 6h. A number is seconds.")]
# The fields that each command takes, beside its reason.
_TAKES = {
    "cancel": {"batch", "force"},
    "retry": {"policy", "params", "force"},
    "park": {"force"},
    "release": {"force"},
    "verify": {"policy", "params", "force"},
    "extend": {"duration"},
    "fence": {"policy", "params", "force", "confirm_off"},
}


async def _node(node: Annotated[str, Path(json_schema_extra=dict(_NAME))]) -> str:
    return arguments.node(node)


async def _request_id(
    key: Annotated[
        str | None,
        Header(alias="Idempotency-Key", description="With the same key and body, nothing is done a second time."),
    ] = None,
) -> str | None:
    try:
        return None if key is None else arguments.request_id(unquote(key))
    except InvalidInputError as error:
        raise InvalidInputError(str(error).replace("request_id", "Idempotency-Key", 1)) from None


NodeInPath = Annotated[str, Depends(_node)]
RequestId = Annotated[str | None, Depends(_request_id)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class _Asking(_Body):
    action: str = Field(json_schema_extra={"enum": list(ACTIONS)})
    reason: _Reason = ""
    policy: _Policy = None
    params: _Params = None
    force: bool = Field(False, description="Also on nodes that ignore_labels matches.")
    in_window: bool = Field(False, description="Start only in one of the `windows`.")

    def request(self) -> Request:
        return asking.request(self.action, self.reason, self.policy, self.params, self.force, self.in_window)


class RunBody(_Asking):
    node: NodeName


class BatchBody(_Asking):
    nodes: _Nodes
    max_concurrent: _Share = None
    canary: _Share = None
    when_idle: _Duration = None

    def options(self, size: int) -> dict[str, Any]:
        return arguments.roll(size, self.max_concurrent, self.canary, self.when_idle)


class ReasonBody(_Body):
    reason: _Reason = ""


class CommandBody(ReasonBody):
    force: bool = False
    policy: _Policy = None
    params: _Params = None
    duration: _Duration = None
    confirm_off: bool = Field(False, description="For `fence`: the caller has seen that the machine is off.")
    batch: str = Field("", max_length=64, description="For `cancel`: take back only what this batch has asked for.")

    def commands(self, verb: str, nodes: list[str]) -> list[Command]:
        for name in CommandBody.model_fields.keys() - _TAKES[verb] - {"reason"}:
            if getattr(self, name):
                raise InvalidInputError(f"{name}: `{verb}` does not take it")
        return asking.commands_for(
            verb,
            nodes,
            self.reason,
            force=self.force,
            policy=arguments.policy(self.policy, self.params),
            duration=arguments.duration(self.duration) if verb == "extend" else "",
            confirm_off=self.confirm_off,
            batch=printable(self.batch),
        )


class CommandsBody(CommandBody):
    command: CommandName
    nodes: _Nodes


class LookupBody(_Body):
    ids: list[Annotated[str, Field(max_length=64)]] = Field(max_length=PAGE_AT_MOST)


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Detail(_Query):
    full: bool = Field(False, description="Add the fields of a run that the CLI's JSON leaves out.")


class _InPools(_Query):
    pool: _Words = Field([], description="Only these pools.")

    @property
    def pools(self) -> tuple[str, ...]:
        return arguments.pools(self.pool) or ()


class _Paged(_InPools):
    limit: int = Field(100, ge=1, le=PAGE_AT_MOST)
    cursor: str | None = Field(None, max_length=512, description="The `next` of the page before.")


class RunsQuery(_Paged, Detail):
    node: NodeName | None = None
    batch: str | None = None
    state: list[Literal["queued", "running", "held", "failed", "parked"]] = []


class NodesQuery(_Paged):
    selector: str | None = Field(None, max_length=4096, description="As in kubectl.")
    node: NodeName | None = None
    label: _Labels = []


class RollsQuery(_Query):
    batch: str | None = Field(None, description="This batch's, for up to 7 days after its end; else those under way.")


class Period(_Query):
    since: str | None = Field(None, description=_WHEN, examples=["12h"])
    until: str | None = Field(None, description=_WHEN, examples=["1m"])

    def question(self, about: str, **more: Any) -> Question:
        since, until = (arguments.moment(end, arguments.when(end, getattr(self, end))) for end in ("since", "until"))
        return Question(about=about, since=since, until=until, **more)


class _Log(_Paged, Period):
    node: NodeName | None = None
    format: Literal["json", "csv"] = Field("json", description="CSV has all pages at once.")

    def paged(self, about: str, pools: tuple[str, ...] | None, **more: Any) -> Question:
        node = None if self.node is None else arguments.node(self.node)
        return self.question(about, node=node, pools=pools, limit=self.limit, cursor=self.cursor, **more)


class HistoryQuery(_Log, Detail):
    outcome: _Words = Field([], description="Only runs in these states.")
    system_uuid: str | None = Field(None, max_length=64, description="Only this machine's, whatever its Node's name.")


class AuditQuery(_Log):
    user: str | None = None
    answer: _Words = Field([], description="Only entries with these answers.")


class ReportQuery(_InPools, Period):
    format: Literal["json", "csv"] = "json"
    table: ReportTable = Field("pools", description="For CSV.")


class ChangesQuery(_Query):
    node: NodeName | None = Field(None, description="Only this node's.")
    label: _Labels = []
    runs: bool = Field(True, description="With `false`, a run's change comes only as its node's.")
    brief: bool = Field(False, description="Send only `changed`, with no data, for any number of changes.")
    seconds: float | None = Field(None, ge=0, allow_inf_nan=False, description="End the stream after so long.")
