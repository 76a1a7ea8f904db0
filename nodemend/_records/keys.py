"""nodemend's own annotations and labels on a Node, and on its Jobs."""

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
PENDING = "nodemend.io/pending"  # a taint
DRAIN_LABEL = "nodemend.io/drain"  # on a pod; with the value `skip`, no drain evicts it

# On a Job and its pod.
JOB_LABEL = "nodemend.io/job"
RUN_LABEL = "nodemend.io/run"
JOB_NODE = "nodemend.io/node"  # an annotation, since a node's name may be too long for a label
JOB_BOOT_ID = "nodemend.io/boot-id"
