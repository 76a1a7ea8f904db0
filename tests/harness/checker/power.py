"""Promises 9 and 10: never the wrong machine, and no call repeated that may have landed.

`calls` takes the BMCs' word for what was sent. `doubts` needs only the Nodes, and so covers every provider.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from uuid import UUID

from tests.harness.checker.facts import Broken, PowerCall
from tests.harness.checker.log import ENGINE, FAULTS, INTENT, Entry

EFFECTS = {"GracefulRestart": "restart", "ForceOff": "power_off", "On": "power_on"}
ON_THE_WAY = 1  # seconds from a worker's last check until the BMC has noted its call
NODES_KNOWN_AFTER = 1  # seconds, at most, from a worker's list of the Nodes until its intent is written
_ROUNDING = 0.01
_NO_UUIDS = (UUID(int=0), UUID(int=2**128 - 1), UUID("03000200-0400-0500-0006-000700080009"))


@dataclass(eq=False)
class _Intent:
    """One that allows a call to a machine."""

    write: Entry
    effect: str
    expires: float
    call: PowerCall | None = None

    @property
    def step(self):
        return _step_of(self.write)


def owes_on(version):
    """By its record, the run is only still there to power its machine on."""
    run = version.record()
    offs = [call for call in version.calls if call["effect"] == "power_off" and call["result"] in ("open", "returned")]
    winding_up = run.get("cancelled") or run.get("fence", {}).get("failure")
    return bool(offs and not run["signal"]["sent"] and (run["action"] == "reboot" or winding_up))


def calls(log, facts):
    intents, unmatched = _match(log, facts)
    for call in unmatched:
        earlier = [intent.write for intent in intents[call.machine] if intent.write.began < call.at]
        if earlier:
            yield Broken(10, f"{call.machine} got {call.what} with no intent of its own", (earlier[-1], call))
        else:
            yield Broken(9, f"{call.machine} got {call.what}, although no run on its Node meant to call it", (call,))
    for machine, its in intents.items():
        steps = defaultdict(list)
        for intent in (intent for intent in its if intent.call):
            steps[intent.step].append(intent)
            yield from _wrong_machine(log, facts, intent, first=len(steps[intent.step]) == 1)
        for used in steps.values():
            yield from _repeats(used)
            yield from _late(log, used)
        yield from _after_lost_replies(log, its)
        if facts.power.get(machine) in ("Off", "PoweringOff"):
            yield from _left_off(log, its)


def _match(log, facts):
    """The intents by machine, each with the call that used it; and the calls that had none."""
    intents, unmatched = defaultdict(list), []
    for old, new in log.writes():
        intent = new.record(INTENT)
        if (
            intent.get("id") != old.record(INTENT).get("id")
            and new.calls
            and new.calls[-1]["intent"] == intent.get("id")
        ):
            intents[new.machine].append(_Intent(new, new.calls[-1]["effect"], intent["expires"]))
    for call in facts.power_calls:
        fitting = [
            intent
            for intent in intents[call.machine]
            if intent.effect == EFFECTS.get(call.what) and intent.write.began < call.at < intent.expires + ON_THE_WAY
        ]
        if fitting and fitting[-1].call is None:
            fitting[-1].call = call
        else:
            unmatched.append(call)
    return intents, unmatched


def _wrong_machine(log, facts, intent, *, first):
    """An "on" that is owed is sent even if a second Node has turned up since the step's first call."""
    write, call = intent.write, intent.call
    provider = write.record()["steps"][write.step]["provider"]
    verifies = facts.settings_at(call.at).get("providers", {}).get(provider, {}).get("verify_identity", True)
    ours, theirs = _spellings(write.result["status"].get("nodeInfo", {}).get("systemUUID", "")), _spellings(call.uuid)
    if verifies and ours and theirs and not ours & theirs:
        yield Broken(9, f"{call.machine} got {call.what}, although its UUID is not its Node's", (write, call))
    for other, *_ in log.present(call.at) if first else ():
        known = other.ended < write.began - NODES_KNOWN_AFTER
        if known and other.name != write.name and other.machine == call.machine:
            yield Broken(9, f"{call.machine} got {call.what}, although {other.name} leads to it too", (write, call))


def _repeats(used):
    made = [intent.call for intent in used]
    restarts = [call for call in made if call.what == "GracefulRestart"]
    if any(call.accepted or not call.answered for call in restarts[:-1]):
        yield Broken(10, f"{made[0].machine} got a restart again, although one may have landed", tuple(restarts))
    if len(boots := [call for call in made if call.took_effect and call.what != "ForceOff"]) > 1:
        yield Broken(10, f"{made[0].machine} booted {len(boots)} times for one step", tuple(boots))


def _late(log, used):
    """`extend` may have moved the deadline since the intent."""
    switched_off = False
    for intent in used:
        call, since = intent.call, _versions_since(log, intent.write)
        same_step = [one for one in since if one.began < call.at and _in_step(one, intent.step)]
        deadline = max(one.record()["deadline"] for one in (intent.write, *same_step))
        owed = call.what == "On" and (switched_off or owes_on(intent.write))
        if call.at > deadline + ON_THE_WAY and not owed:
            yield Broken(10, f"{call.machine} got {call.what} past its step's deadline", (intent.write, call))
        switched_off |= call.what == "ForceOff"


def _after_lost_replies(log, intents):
    for intent in (intent for intent in intents if intent.call and not intent.call.answered):
        for old, new in pairwise([intent.write, *_versions_since(log, intent.write)]):
            if (what := _goes_on(old, new)) and new.began < intent.expires - _ROUNDING:
                yield Broken(10, f"{new.name} {what} while a call without a reply was in doubt", (intent.call, new))


def _left_off(log, intents):
    """Asked of a machine that is off now."""
    effective = [intent for intent in intents if intent.call and intent.call.took_effect]
    if not effective or effective[-1].effect != "power_off":
        return
    off = effective[-1]
    for old, new in pairwise([off.write, *_versions_since(log, off.write)]):
        run = old.record()
        if _in_step(new, off.step) and not new.removed:
            continue
        cancelled = run.get("cancelled") or new.record().get("code") == "CancelledAfterSignal"
        terminates = run["action"] == "terminate" and ("deletionTimestamp" in new.meta or not cancelled)
        forgiven = "LeftOff" in log.warnings[run["id"]]
        not_free = new.record().get("code") == "FenceTimeout" and new.out_of_service  # promise 11 forbids the "on"
        if new.user == ENGINE and not (terminates or forgiven or not_free):
            yield Broken(10, f"{off.call.machine} was left off", (off.call, new))
        return


def doubts(log, _):
    """A call whose result is still `open` in the write that follows it was in doubt."""
    for old, new in log.writes():
        if not (_goes_on(old, new) and new.calls):
            continue
        *earlier, last = new.calls
        intent = old.record(INTENT)
        in_doubt = any((call["intent"], call["result"]) == (intent.get("id"), "open") for call in earlier)
        if in_doubt and new.began < intent["expires"] - _ROUNDING:
            yield Broken(10, f"{new.name} got a new intent while the last one was in doubt", (old, new))
        if last["effect"] in ("restart", "terminate") and any(call["effect"] == last["effect"] for call in earlier):
            yield Broken(10, f"{new.name} got a new intent for a {last['effect']} that may have landed", (old, new))


def restart_pods(log, _):
    """The far end of the provider `node` is the API server."""
    for pod in log.restart_pods:
        node = pod.result["spec"]["nodeName"]
        before = [new for _old, new in log.writes() if new.name == node and new.began < pod.began]
        if not any(write.calls and write.calls[-1]["effect"] == "restart" for write in before):
            yield Broken(9, f"{node} got a pod that restarts it, although no run on it meant to call it", (pod,))


def terminations(log, facts):
    """A reboot reaches `terminate` only for a fault that is not planned, and only after a step has really run."""
    for old, new, signal in log.signals():
        if (old.record().get("action"), signal["action"]) != ("reboot", "terminate"):
            continue
        before = [one for one in log.nodes[new.meta["uid"]] if one.began < new.began]
        own = [one for one in before if one.record().get("id") == signal["runId"]]
        # A binding fault's demand outlasts the fault, and a retry.
        witnesses = before if "binding" in new.record().get("demands", {}) else own
        faults = [fault for one in witnesses for fault in one.record(FAULTS).get("open", [])]
        if not any(fault["action"] in ("reboot", "terminate") and not fault["planned"] for fault in faults):
            yield Broken(10, f"the reboot of {new.name} went on to terminate without an unplanned fault", (new,))
        if not any(_has_run(log, facts, own, step) for step in range(new.step)):
            yield Broken(10, f"the reboot of {new.name} went on to terminate before any step had run", (new,))


def _has_run(log, facts, versions, step):
    its = [one for one in versions if one.record().get("signal") and one.step == step]
    if not its:
        return False
    if len({one.boot_id for one in its}) > 1:
        return True
    machine, written = its[0].machine, its[-1].record()["steps"][step]
    kind = facts.settings_at(its[0].began).get("providers", {}).get(written["provider"], {}).get("type")
    if machine not in facts.power or kind != "redfish":
        return written["result"] != "refused"
    intents, _ = _match(log, facts)
    return any(one.step == _step_of(its[0]) and one.call and one.call.accepted for one in intents[machine])


def _goes_on(old, new):
    """What the engine did in this write that has to wait for a call in doubt."""
    if new.user != ENGINE:
        return None
    if new.record(INTENT).get("id") not in (None, old.record(INTENT).get("id")):
        return "got a new intent"
    if new.record().get("signal") and (not old.record().get("signal") or _step_of(old) != _step_of(new)):
        return "got a signal"
    if new.has_success_of(old.record()):
        return "was restored"
    return None


def _step_of(version):
    return version.meta["uid"], version.record().get("id"), version.step


def _in_step(version, step):
    run = version.record()
    return _step_of(version) == step and run["state"] == "running" and run["steps"][step[2]]["result"] == "running"


def _versions_since(log, write):
    versions = log.nodes[write.meta["uid"]]
    return versions[versions.index(write) + 1 :]


def _spellings(text):
    """In both byte orders. None if it identifies nothing."""
    try:
        found = UUID(text.strip())
    except ValueError:
        return set()
    both = {found, UUID(bytes_le=found.bytes)}
    return set() if both & set(_NO_UUIDS) else both
