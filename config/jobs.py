"""Jobs: pods that a run starts on its node. `_kube/pod_specs.py` checks their PodSpecs."""

from pydantic import Field, JsonValue, field_validator

from nodemend.config.fields import Mapped, Timeout, duration
from nodemend.config.sections import Section

_LEAST_KEEP = 60


class Job(Section):
    pod: Mapped[dict[str, JsonValue]] = Field(
        description="A PodSpec. It may not have `nodeName`, or a `restartPolicy` other than `Never`."
    )
    timeout: Timeout = duration("30m", "How long it may run. It has as long again to start.")
    required: bool = Field(False, description="In `remediate.before`: unless it passes, the run fails.")
    keep: Timeout = duration("24h", "How long it stays once it has finished, for `kubectl logs`. At least `1m`.")

    @field_validator("keep")
    @classmethod
    def _outlasts_a_failover(cls, seconds: float) -> float:
        if seconds < _LEAST_KEEP:
            raise ValueError("must be at least 1m, or a Job could go before its result is read")
        return seconds
