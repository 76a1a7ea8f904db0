"""nodemend's own annotations and labels on a Node."""

RUN = "nodemend.io/run"
MEMORY = "nodemend.io/memory"
FAULTS = "nodemend.io/faults"
INTENT = "nodemend.io/intent"
RECORDS = (RUN, MEMORY, FAULTS, INTENT)
FENCED = "nodemend.io/fenced"
OPT_OUTS = "nodemend.io/opt-outs"
GATE_PREFIX = "nodemend.io/gate-"
HOLD = "nodemend.io/hold"
STATE_LABEL = "nodemend.io/state"
STAGE_LABEL = "nodemend.io/stage"
