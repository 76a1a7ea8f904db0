"""Faults that health events open."""

from nodemend._decisions.faults import event_rules, recoveries
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._decisions.runs import boots, verification
from nodemend._records.fault_keys import Subject, part, subjects, summary, type_of
from nodemend._records.faults import Evidence, Fault
from nodemend._records.health_events import ALERTMANAGER, HealthEvent
from nodemend._records.intake import OPEN_FAULTS
from nodemend._records.times import past
from nodemend._values.actions import Action, strength
from nodemend.config.rules import Rule

# A node's 128 faults have to fit into an annotation, so only its first ones keep their event's metadata.
_METADATA_BYTES, _FAULTS_WITH_METADATA = 1024, 16
_LIST_BYTES = 64


def time_of(event: HealthEvent, accepted: float) -> float:
    if event.generated_timestamp is None:
        return accepted
    return max(min(event.generated_timestamp.timestamp(), accepted), 0)


def apply(patch: NodePatch, event: HealthEvent, at: float, last_seen: dict[str, float], context: Context) -> str:
    """Returns what became of the event, for the history. `last_seen` is brought up to date."""
    if event.is_healthy and event_rules.acts(event):
        return recoveries.recover(patch, event, at, last_seen)
    action, rule = event_rules.judge(event, patch.node.labels, context.settings)
    if action is None:
        return "ignored" if rule else "noted"
    if at < max(patch.node.created, past(patch.memory.repaired, patch.now)):
        return "stale"
    # It is about the part that was replaced. But an alert that still fires comes with the time at which it began.
    if at < past(patch.memory.verified, patch.now) and event.agent != ALERTMANAGER:
        return "stale"
    unhealthy = _UnhealthyEvent(patch, event, at, action, rule, last_seen, context)
    effects = {unhealthy.take(subject) for subject in subjects(event)}
    return next(effect for effect in ("overflow", "opened", "repeated", "stale") if effect in effects)


class _UnhealthyEvent:
    """One event that calls for an action. Most are repeats, so a Fault is built only for what is new."""

    def __init__(
        self,
        patch: NodePatch,
        event: HealthEvent,
        at: float,
        action: Action,
        rule: Rule | None,
        last_seen: dict[str, float],
        context: Context,
    ) -> None:
        self._patch, self._event, self._at, self._action, self._rule = patch, event, at, action, rule
        self._last_seen, self._context = last_seen, context
        self._full = False
        self._booted = past(patch.memory.repaired, patch.now)
        if event.agent != ALERTMANAGER and (down := boots.down_since(patch)) and at >= down:
            self._booted = down  # a machine that reports anything is up again, though its kubelet has yet to say so

    def take(self, subject: Subject) -> str:
        patch, key, now = self._patch, subject.key, self._patch.now
        known = patch.faults.get(key)
        if known is None and self._full:
            return "overflow"
        if known is None or self._at < known.since:
            cleared = past(patch.memory.recovered.get(key, 0), now)
            if self._at < max(cleared, recoveries.last_healthy(subject, self._last_seen, now)):
                return "stale"
        if known is None and not self._make_room():
            self._full = True
            return "overflow"
        self._last_seen[key] = max(self._at, past(self._last_seen.get(key, 0), now) if known else 0)
        if known is not None:
            if self._fails_a_verify():
                verification.reported(patch, known.what)
            again = not known.dismissed and (known.lapsed or known.since < self._booted)
            if not (again or strength(self._action) > strength(known.action)):
                return "repeated"
        patch.faults[key] = self._fault(subject)
        return "opened"

    def _fails_a_verify(self) -> bool:
        """An alert that still fires is sent again with the time at which it began."""
        under_way = self._patch.run.verification if self._patch.run else None
        return under_way is not None and (self._at >= under_way.began or self._event.agent == ALERTMANAGER)

    def _make_room(self) -> bool:
        """Intake refuses new faults for a full node. Of those that were already on their way, the stronger stay."""
        faults = self._patch.faults
        from_events = [known for known in faults.values() if known.identity]
        if len(from_events) < OPEN_FAULTS:
            return True
        weakest = min(from_events, key=lambda known: (not known.dismissed, strength(known.action)))
        if weakest.dismissed or strength(weakest.action) < strength(self._action):
            del faults[weakest.key]
            return True
        return False

    def _fault(self, subject: Subject) -> Fault:
        return Fault(
            key=subject.key,
            what=summary(self._event, subject),
            since=self._at,
            identity=subject.identity,
            also=subject.component[1:] or None,
            evidence=self._evidence(subject),
            **self._context.rulings.fields(self._action, self._rule, self._event.agent),
        )

    def _evidence(self, subject: Subject) -> Evidence:
        event, metadata = self._event, {}
        room = _METADATA_BYTES if len(self._patch.faults) < _FAULTS_WITH_METADATA else 0
        for key, value in sorted(event.metadata.items(), key=lambda item: len(item[1])):
            if (room := room - len(f'"{key}":"{value}",'.encode())) >= 0:
                metadata[key] = value
        evidence = Evidence(
            is_fatal=event.is_fatal,
            recommended_action=str(event.recommended_action),
            custom_recommended_action=part(event.custom_recommended_action) or None,
            metadata=metadata,
            skips_drain=bool(event.drain_overrides.get("skip")),
        )
        if len(metadata) < len(event.metadata):
            evidence.cut = ["metadata"]
        types = list(dict.fromkeys(one.entity_type for one in event.entities_impacted))
        for field, whole, own in (
            ("error_code", event.error_code, {subject.code}),
            ("entity_types", types, set(map(type_of, subject.component))),
        ):
            if own.issuperset(whole):
                continue
            if len(whole) < _LIST_BYTES and len('","'.join(whole).encode()) <= _LIST_BYTES:
                setattr(evidence, field, list(whole))
            else:
                evidence.cut = [*evidence.cut, field]
        return evidence
