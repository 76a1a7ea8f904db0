"""Whom each end of a Job blames, and what it does to the run."""

import pytest

from nodemend._decisions import job_manifests
from nodemend._decisions.stages import jobs
from nodemend._text import rfc3339
from nodemend.tasks.jobs import last_lines
from tests.decisions.with_jobs import TWO_STEPS, NodeWithJobs, exited, pod

RUNNING = pod("Running", {"running": {}})
DELETED = {"deletionTimestamp": "2027-01-04T14:00:00Z"}
EVICTED = [{"type": "DisruptionTarget", "status": "True"}]
SIDECAR = [{"name": "sidecar", "state": {"terminated": {"exitCode": 137}}}]
NO_IMAGE = pod("Pending", {"waiting": {"reason": "ImagePullBackOff", "message": "not found"}})
PASSES, CLIMBS, FAILS = ("running", "restore"), ("running", "remediate"), ("failed", "verify_jobs")


@pytest.fixture
def one():
    """In its burn-in, with a step left."""
    one = NodeWithJobs(remediate=TWO_STEPS, verify={"jobs": ["burn-in"]})
    one.publish()
    one.is_rebooted()
    one.creates_its_job()
    return one


def standing(one):
    return one.run.jobs[-1].result, (one.run.state, one.run.stage)


@pytest.mark.parametrize(
    ("its_pod", "condition", "result", "then"),
    [
        (exited(0), None, "passed", PASSES),
        (pod("Succeeded", initContainerStatuses=SIDECAR), None, "passed", PASSES),
        (None, ("Complete", ""), "passed", PASSES),
        (exited(1), None, "failed", CLIMBS),
        (exited(137, reason="OOMKilled"), None, "failed", CLIMBS),
        (pod("Failed"), None, "failed", CLIMBS),
        (exited(0, startedAt=rfc3339(1000), finishedAt=rfc3339(1400)), None, "timed_out", CLIMBS),
        (None, ("Failed", "DeadlineExceeded"), "timed_out", CLIMBS),
        (pod("Failed", reason="Terminated"), None, "interrupted", CLIMBS),
        (exited(255, reason="Unknown"), None, "interrupted", CLIMBS),
        (exited(127), None, "not_started", FAILS),
        (exited(126), None, "not_started", FAILS),
        (exited(128, reason="StartError"), None, "not_started", FAILS),
        (pod("Failed", reason="UnexpectedAdmissionError"), None, "not_started", FAILS),
        (pod("Failed", reason="OutOfnvidia.com/gpu"), None, "not_started", FAILS),
        (pod("Failed", reason="Evicted"), None, "lost", FAILS),
        (pod("Succeeded", metadata=DELETED), None, "lost", FAILS),  # it took the TERM, and exited 0
        (pod("Succeeded", conditions=EVICTED), ("Complete", ""), "lost", FAILS),
        (pod("Failed", {"terminated": {"exitCode": 143}}, conditions=EVICTED), None, "lost", FAILS),
        (None, ("Failed", "BackoffLimitExceeded"), "lost", FAILS),
        (None, None, "lost", FAILS),
    ],
)
def test_only_a_pod_that_ran_and_did_not_pass_climbs_the_ladder(one, its_pod, condition, result, then):
    one.sees(RUNNING)

    one.sees(its_pod, condition)

    assert standing(one) == (result, then)


@pytest.mark.parametrize(
    ("its_pod", "ready", "result", "then"),
    [
        (None, "True", "not_started", FAILS),
        (None, "Unknown", "not_started", FAILS),
        (pod("Pending"), "True", "not_started", FAILS),
        (NO_IMAGE, "False", "not_started", FAILS),
        (pod("Pending"), "Unknown", "timed_out", CLIMBS),
    ],
)
def test_a_job_that_has_not_started_by_its_deadline_blames_us_unless_the_node_has_died(
    one, its_pod, ready, result, then
):
    one.condition("Ready", ready)
    assert one.sees(its_pod).code == "JobStarting"
    one.now = one.run.deadline

    one.sees(its_pod)

    assert standing(one) == (result, then)


def test_a_pull_may_fail_once_and_a_slow_one_takes_nothing_from_the_jobs_time(one):
    one.now += 200
    assert one.sees(NO_IMAGE, trouble_since=one.now - 5).recheck == jobs.TROUBLE_SECONDS - 5

    one.sees(RUNNING)

    assert (one.run.deadline - one.now, one.sees(RUNNING).recheck) == (300, None)
    one.now = one.run.deadline
    one.sees(RUNNING)
    assert standing(one) == ("timed_out", CLIMBS)


def test_a_pull_that_keeps_failing_does_not_wait_for_the_deadline(one):
    one.sees(NO_IMAGE, trouble_since=one.now - jobs.TROUBLE_SECONDS)

    assert (one.run.code, "ImagePullBackOff: not found" in one.run.message) == ("JobCannotStart", True)


def test_a_pass_counts_only_for_its_boot_and_the_job_is_not_run_again_for_that_step(one):
    one.sees(exited(0))
    one.reboots()

    assert one.is_checked().stage == "verify_jobs"
    one.sees(None)

    assert (standing(one), one.run.steps[0].result) == (("interrupted", CLIMBS), "failed_verify")


def test_a_pass_stands_if_the_node_was_only_unhealthy_for_a_while(one):
    one.sees(exited(0))
    one.condition("Ready", "False")
    assert one.is_checked().stage == "verify"
    one.condition("Ready", "True")
    one.is_checked()

    assert jobs.next_name(one.run) is None
    one.sees(None)
    one.is_checked()
    assert (one.outcome.state, len(one.outcome.jobs)) == ("succeeded", 1)


def test_extend_moves_a_jobs_deadline_as_far_as_kubernetes_lets_it_live(one):
    one.sees(RUNNING)

    assert (one.command("extend", duration="30m"), "anyway" in one.command("extend", duration="2h")) == ("", True)
    one.now += 1000
    one.sees(exited(0, startedAt=rfc3339(1000), finishedAt=rfc3339(2000)))
    assert standing(one) == ("passed", PASSES)


def test_a_retry_that_is_cancelled_does_not_return_a_node_whose_burn_in_has_failed(one):
    one.sees(exited(127))
    one.command("retry")

    one.command("cancel")

    assert (one.run.state, one.run.details) == ("held", ("the Job burn-in has not passed since the boot",))


@pytest.mark.parametrize(
    ("name", "its_pod", "then"),
    [
        ("logs", exited(1), ("running", "remediate")),
        ("logs", exited(127), ("running", "remediate")),
        ("needed", exited(0), ("running", "remediate")),
        ("needed", exited(1), ("failed", "before_jobs")),
    ],
)
def test_only_a_required_job_keeps_the_machine_from_its_reboot(name, its_pod, then):
    one = NodeWithJobs(remediate=TWO_STEPS | {"before": [name]})
    one.publish()
    one.enters("before_jobs")
    one.creates_its_job()

    one.sees(its_pod)

    assert (standing(one)[1], bool(one.warnings())) == (then, its_pod.status.phase == "Failed")
    assert not any(step.code for step in one.run.steps)


@pytest.mark.parametrize(
    ("name", "code", "then"),
    [("needed", 1, "JobFailed"), ("needed", None, "JobLost"), ("logs", None, "Remediating")],
)
def test_a_required_job_that_has_not_passed_also_stops_the_stronger_action_that_follows(name, code, then):
    one = NodeWithJobs(remediate={"before": [name]})
    one.publish()
    one.enters("before_jobs")
    one.creates_its_job()
    if code:
        one.sees(exited(code))
    else:
        one.fails()
    one.ask("terminate")
    one.enters("before_jobs")

    one.sees(None)

    assert (one.run.action, one.run.code, len(one.run.jobs)) == ("terminate", then, 1)


@pytest.mark.parametrize(("its_pod", "stays"), [(exited(126), True), (exited(1), True), (None, False)])
def test_a_job_that_has_exited_stays_for_its_logs(one, its_pod, stays):
    one.sees(RUNNING)

    one.sees(its_pod)

    assert jobs.may_stay(one.run.jobs[-1].object_name, one.node, one.run, []) == stays


def test_a_dead_kubelet_is_not_asked_for_its_logs_and_they_are_not_captured_between_steps():
    one = NodeWithJobs(remediate=TWO_STEPS | {"before": ["logs"]})
    one.publish()
    one.enters("before_jobs")
    one.condition("Ready", "Unknown")
    assert jobs.why_not_create(one.node, one.run, one.settings.jobs["logs"], one.now) == "the kubelet is unreachable"
    one.signals()

    one.enters("before_jobs")

    assert jobs.next_name(one.run) is None


def test_the_output_of_many_jobs_stays_within_bounds():
    one = NodeWithJobs(remediate={"steps": [{"provider": "label"}] * 8}, verify={"jobs": ["burn-in"]})
    one.publish()
    for _ in range(8):
        one.is_rebooted()
        one.creates_its_job()
        one.sees(exited(1), output="x" * 1536)

    assert [len(job.output) for job in one.run.jobs] == [0] * 4 + [1536] * 4
    assert len({job.object_name for job in one.run.jobs}) == 8


def test_a_jobs_name_fits_whatever_the_node_and_the_job_are_called(one):
    one.patch(metadata={"name": "a" * 63 + ".example.com"})

    name = jobs.new_job(one.node, one.run, "Burn_In." + "x" * 50, "jobs", None).object_name

    assert (len(name), name.startswith("burn-in-xxx")) == (62, True)


@pytest.mark.parametrize(
    ("extra", "by_name"),
    [
        ({}, True),
        ({"resourceClaims": [{"name": "gpus"}]}, False),
        ({"volumes": [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]}, False),
    ],
)
def test_a_pod_with_claims_is_pinned_through_the_scheduler(one, extra, by_name):
    written = {"containers": [{"name": "main", "image": "i", "env": [{"name": "OWN", "value": "$(A)"}]}], **extra}

    spec = job_manifests.manifest(one.node, one.run.jobs[0], written, 60, {"A": "$(B)"})["spec"]["template"]["spec"]

    assert ("nodeName" in spec, "gpu-7" in str(spec.get("affinity"))) == (by_name, not by_name)
    assert [variable["value"] for variable in spec["containers"][0]["env"]] == ["$$(B)", "$(A)"]
    assert spec["automountServiceAccountToken"] is False


@pytest.mark.parametrize(
    ("output", "kept"),
    [
        ("a\r\n\r\nb\t1  \n", "a\nb       1"),
        ("10%\r50%\rdone", "10%\n50%\ndone"),
        ("\x1b[1;31mFail\x1b[0m \x1b[2J\x00\u202e", r"Fail \x1b[2J\x00\u202e"),
        ("".join(f"{n}\n" for n in range(100)), "\n".join(map(str, range(80, 100)))),
        ("é" * 100_000 + "end", "..." + "é" * 765 + "end"),
    ],
    ids=range(5),
)
def test_the_last_lines_are_plain_text(output, kept):
    assert last_lines(output) == kept
