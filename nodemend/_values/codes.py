"""Reason codes. Programs decide by these, and never by a message.

Records and clients hold a code as plain text, since another release may have codes that this one lacks.
"""

from enum import StrEnum


class Code(StrEnum):
    """Why a run is in its state. The runbook has a row for each."""

    # Queued
    ACCEPTED = "Accepted"
    QUEUED = "Queued"
    PAUSED = "Paused"
    BREAKER_OPEN = "BreakerOpen"
    OUTSIDE_WINDOW = "OutsideWindow"
    BUDGET_FULL = "BudgetFull"
    GROUP_FULL = "GroupFull"
    POOL_FULL = "PoolFull"
    CONTROL_PLANE_BUSY = "ControlPlaneBusy"
    FOLLOWING = "Following"
    LEDGER_UNAVAILABLE = "LedgerUnavailable"
    NODE_UPDATE_FAILING = "NodeUpdateFailing"

    # Running
    CHECKING = "Checking"
    DRAINING = "Draining"
    DETACHING_VOLUMES = "DetachingVolumes"
    REMEDIATING = "Remediating"
    VERIFYING = "Verifying"
    RESTORING = "Restoring"
    STAGE_STARTED = "StageStarted"
    PODS_STOPPING = "PodsStopping"
    DRAIN_BLOCKED = "DrainBlocked"
    DRAIN_SETTLING = "DrainSettling"
    VOLUMES_ATTACHED = "VolumesAttached"
    SENT_BACK = "SentBack"
    REBOOT_REQUESTED = "RebootRequested"
    TERMINATE_REQUESTED = "TerminateRequested"
    AWAITING_PLATFORM = "AwaitingPlatform"
    PLATFORM_WORKING = "PlatformWorking"
    PROVIDER_CALL_PENDING = "ProviderCallPending"
    PROVIDER_UNREACHABLE = "ProviderUnreachable"
    POWERING_OFF = "PoweringOff"
    POWERING_ON = "PoweringOn"
    POWER_ON_OWED = "PowerOnOwed"
    ESCALATED = "Escalated"
    LABEL_NOT_REMOVED = "LabelNotRemoved"
    NODE_DELETING = "NodeDeleting"
    NODE_UNHEALTHY = "NodeUnhealthy"
    STABILIZING = "Stabilizing"
    STAGE_RETRYING = "StageRetrying"

    # Held and parked
    CORDONED = "Cordoned"
    DRAINED = "Drained"
    PARTLY_DRAINED = "PartlyDrained"
    HOLD_ANNOTATION = "HoldAnnotation"
    HELD_FOR_PERSON = "HeldForPerson"
    CANCELLED_AFTER_SIGNAL = "CancelledAfterSignal"
    CANCELLED_DELETION = "CancelledDeletion"
    PARKED = "Parked"

    # Failed
    CHECK_TIMEOUT = "CheckTimeout"
    DRAIN_TIMEOUT = "DrainTimeout"
    VOLUME_DETACH_TIMEOUT = "VolumeDetachTimeout"
    REMEDIATION_TIMEOUT = "RemediationTimeout"
    VERIFY_TIMEOUT = "VerifyTimeout"
    STAGE_TIMEOUT = "StageTimeout"
    PLATFORM_ERROR = "PlatformError"
    NODE_ADOPTED = "NodeAdopted"
    BOOT_ID_MISSING = "BootIdMissing"
    LABEL_ALREADY_SET = "LabelAlreadySet"
    PROVIDER_REFUSED = "ProviderRefused"
    PROVIDER_MISCONFIGURED = "ProviderMisconfigured"
    NO_STEP_CAN_WORK = "NoStepCanWork"
    WRONG_MACHINE = "WrongMachine"
    CORRUPT_RECORD = "CorruptRecord"
    NEWER_RECORD = "NewerRecord"

    # Ended
    REMEDIATION_SUCCEEDED = "RemediationSucceeded"
    REBOOTED = "Rebooted"
    RELEASED = "Released"
    RETRIED = "Retried"
    SUPERSEDED = "Superseded"
    FAULT_AFTER_REBOOT = "FaultAfterReboot"
    CANCELLED = "Cancelled"
    UNCORDONED = "Uncordoned"
    RECOVERED = "Recovered"
    RULE_CHANGED = "RuleChanged"
    LET_GO = "LetGo"
    UNPROTECTED = "Unprotected"
    NODE_DELETED = "NodeDeleted"
    RECORD_REMOVED = "RecordRemoved"

    # Skipped
    NODE_NOT_FOUND = "NodeNotFound"
    NOT_MANAGED = "NotManaged"
    CONTROL_PLANE = "ControlPlane"
    IGNORED = "Ignored"
    NODE_REPLACED = "NodeReplaced"
    REPLAYED = "Replayed"
    INVALID_REQUEST = "InvalidRequest"
    UNKNOWN_PROVIDER = "UnknownProvider"
    DRY_RUN = "DryRun"

    # Only in previews
    ADMITTED = "Admitted"
    JOINED = "Joined"


class EventReason(StrEnum):
    """The reasons of Events that are not also a run's code."""

    REMEDIATION_QUEUED = "RemediationQueued"
    REMEDIATION_SKIPPED = "RemediationSkipped"
    REMEDIATION_STARTED = "RemediationStarted"
    REMEDIATION_HELD = "RemediationHeld"
    REMEDIATION_PARKED = "RemediationParked"
    REMEDIATION_FAILED = "RemediationFailed"
    REMEDIATION_CANCELLED = "RemediationCancelled"
    QUARANTINED = "Quarantined"
    ACTION_LOWERED = "ActionLowered"
    BATCH_WITHDRAWN = "BatchWithdrawn"
    VOLUMES_DETACHED = "VolumesDetached"
    POD_STUCK = "PodStuck"
    KUBELET_UNREACHABLE = "KubeletUnreachable"
    CORDON_RESTORED = "CordonRestored"
    REPEAT_LIMIT_REACHED = "RepeatLimitReached"
    VOLUMES_LEFT_ATTACHED = "VolumesLeftAttached"
    PODS_LEFT = "PodsLeft"
    RELEASED_UNFIT = "ReleasedUnfit"
    POLICY_NOT_APPLIED = "PolicyNotApplied"
    DEADLINE_EXTENDED = "DeadlineExtended"
    NODE_LOST = "NodeLost"
    STEP_FAILED = "StepFailed"
    STEP_PASSED_OVER = "StepPassedOver"
    IDENTITY_UNVERIFIED = "IdentityUnverified"
    POWERED_OFF = "PoweredOff"
    POWERED_ON = "PoweredOn"
    LEFT_OFF = "LeftOff"


CALLED_OFF = (Code.CANCELLED_DELETION, Code.CANCELLED_AFTER_SIGNAL)  # held, with their work undone
