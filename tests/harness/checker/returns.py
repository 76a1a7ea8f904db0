"""Promise 12: no return on old evidence."""

from itertools import pairwise

from tests.harness.checker.facts import Broken
from tests.harness.checker.log import ENGINE, FAULTS


def fresh_evidence(log, _):
    """What the Node showed when the engine called a reboot a success must be from after its last boot."""
    for versions in log.nodes.values():
        for place, (old, new) in enumerate(pairwise(versions), 1):
            run = old.record()
            if new.user == ENGINE and new.has_success_of(run) and run.get("action") == "reboot" and run.get("signal"):
                for what in _old_evidence(run, versions[:place], new):
                    yield Broken(12, f"{new.name} was returned although {what}", (old, new))


def _old_evidence(run, earlier, returned):
    last, policy = earlier[-1], run["policy"]["verify"]
    if last.boot_id in (None, "", run["signal"]["bootId"]) or not last.ready:
        yield "it had not booted and become Ready"
        return
    before_boot = next((version for version in reversed(earlier) if version.boot_id != last.boot_id), None)
    before_run = next((version for version in reversed(earlier) if not version.record()), None)
    if any(taint["key"].endswith("/out-of-service") for taint in last.result["spec"].get("taints", [])):
        yield "it is tainted as out of service"
    if before_run and policy.get("same_resources", True) and not policy["allocatable"]:
        had, has = (version.result["status"].get("allocatable", {}) for version in (before_run, last))
        for name in (name for name in had if "/" in name and had[name].isdigit()):
            if has.get(name, "0").isdigit() and int(has.get(name, 0)) < int(had[name]):
                yield f"it offers {has.get(name, 0)} of its {had[name]} {name}"
    if before_boot:
        yield from _old_reports(run, before_boot, earlier[earlier.index(before_boot) + 1 :], returned)


def _old_reports(run, before_boot, since_boot, returned):
    for wanted in (one for gate in run["gates"].values() for one in gate if one.get("fresh", True)):
        if all(version.condition(wanted["type"]) == before_boot.condition(wanted["type"]) for version in since_boot):
            yield f"{wanted['type']} had not been reported since its boot"
    known = {(fault["key"], fault["since"]) for fault in before_boot.record(FAULTS).get("open", [])}
    for old, new in pairwise([*since_boot, returned]):
        moved_on = old.record().get("stage") != new.record().get("stage")
        kept = {fault["key"] for fault in new.record(FAULTS).get("open", [])}
        for fault in old.record(FAULTS).get("open", []):
            if moved_on and fault["key"] not in kept and (fault["key"], fault["since"]) not in known:
                yield f"the fault {fault['what']} from after its boot was erased"
