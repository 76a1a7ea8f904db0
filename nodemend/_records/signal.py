"""The signal's annotation: the platform's view of a run. Its keys are part of the label contract."""

import msgspec

from nodemend._records.run import Run
from nodemend._text import rfc3339


def signal_annotation(run: Run, boot_id: str) -> str:
    signal = {
        "version": 1,
        "runId": run.signal_id,
        "nodeUid": run.node_uid,
        "action": run.action,
        "reason": run.reason,
        "deadline": rfc3339(run.deadline),
        "bootId": boot_id,
        "params": run.policy.remediate.params,
    }
    return msgspec.json.encode(signal).decode()
