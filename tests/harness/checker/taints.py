"""Promise 5, for the pending taint: it stands only beside planned work that has yet to take its node."""

from tests.harness.checker.facts import Broken

PENDING = "nodemend.io/pending"


def none_stranded(log, _):
    """Since every write keeps to this, it holds wherever the engine crashes."""
    for _, new in log.writes():
        run = new.record()
        effects = [taint["effect"] for taint in new.result["spec"].get("taints", []) if taint["key"] == PENDING]
        to_come = run.get("state") in ("queued", "running") and "cordon" not in run
        if effects and new.verb == "patch" and not to_come:
            yield Broken(5, f"{new.name} has the pending taint, and no run that has yet to take it", (new,))
        if "NoExecute" in effects or len(effects) > 1:
            yield Broken(5, f"{new.name} has the pending taint with {' and '.join(effects)}", (new,))
