"""The lab is what the other tests take it for, and cannot reach the host."""

import os
import subprocess

import psutil
import pytest

from nodemend._kube.api import ApiError
from tests.harness.waiting import until
from tests.lab import bmcs
from tests.lab.images import BUSYBOX

CAP_SYS_BOOT = 22


def test_each_kubelet_reports_an_identity_of_its_own(lab, machines):
    reported = [lab.node(machine)["status"]["nodeInfo"] for machine in machines]

    assert [(one["systemUUID"], [one["bootID"]]) for one in reported] == [(one.uuid, one.boots) for one in machines]
    assert all(reported[0][key] != reported[1][key] for key in ("systemUUID", "bootID", "machineID"))


def test_a_machine_cannot_change_the_host(lab, machines, workloads):
    root = machines[0].root
    status = dict(line.split(":", 1) for line in (root / "proc/1/status").read_text().splitlines())
    privileged = {"name": "main", "image": BUSYBOX, "securityContext": {"privileged": True}}
    pod = {"metadata": {"name": "refused"}, "spec": {"containers": [privileged], "nodeName": "no-such-node"}}
    until(lambda: lab.objects.get(f"{workloads.path}/serviceaccounts/default"))

    assert not int(status["CapBnd"], 16) & 1 << CAP_SYS_BOOT
    assert all(os.statvfs(root / path).f_flag & os.ST_RDONLY for path in ("proc/sys/kernel", "sys", "usr"))
    assert "default" not in subprocess.check_output(["ip", "route"], text=True)
    with pytest.raises(ApiError, match="disallowed by cluster policy"):
        lab.objects.create(f"{workloads.path}/pods", pod)


def test_a_pod_reaches_a_service_on_another_machine_by_name(lab, machines, workloads):
    serve = "mkdir /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www"
    server = workloads.add(
        "Deployment", "server", "n1", {"image": "lab.invalid/server:1", "command": ["sh", "-c", serve]}
    )
    client = workloads.add("Deployment", "client", "n2")
    service = {"selector": {"app": "server"}, "ports": [{"port": 80, "targetPort": 8080}]}
    lab.objects.create(f"{workloads.path}/services", {"metadata": {"name": "server"}, "spec": service})

    fetch = "for try in $(seq 40); do timeout 2 wget -qO- http://server && exit; sleep 0.5; done; exit 1"
    page = lab.kubectl("exec", "-n", workloads.namespace, client["metadata"]["name"], "--", "sh", "-c", fetch)

    assert page.strip() == server["metadata"]["name"]


def test_a_power_off_by_ipmi_kills_everything_on_that_machine_alone(lab, machines, workloads, stack):
    n1, n2 = machines
    for machine in machines:
        workloads.add("Deployment", machine.name, machine.name, {"command": ["sleep", f"{machine.number}000d"]})
    bmc = bmcs.Ipmi(lab, stack, n1)

    def fence(action):
        options = {"ip": bmc.host, "ipport": bmc.port, "username": bmcs.USERNAME, "password": bmcs.PASSWORD}
        lines = "".join(f"{key}={value}\n" for key, value in options.items()) + "lanplus=1\ncipher=3\npower_wait=0\n"
        subprocess.run(["fence_ipmilan"], input=f"{lines}action={action}\n", text=True, check=True)

    def running():
        commands = [process.info["cmdline"] or [""] for process in psutil.process_iter(["cmdline"])]
        kubelets = [command for command in commands if command[0] == "kubelet"]
        return len(kubelets), ["sleep", "1000d"] in commands, ["sleep", "2000d"] in commands

    assert running() == (2, True, True)
    fence("off")
    assert running() == (1, False, True)
    fence("on")
    until(lambda: running() == (2, True, True), n1.logs)
    assert (bmc.calls, len(n1.boots), len(n2.boots)) == (["set power 0", "set power 1"], 2, 1)


def test_only_a_machine_that_is_not_hung_obeys_a_graceful_restart(lab, machines, stack):
    n1, n2 = machines
    bmc, n1.hung = bmcs.Redfish(lab, stack, machines), True

    assert [bmc.send(machine, "GracefulRestart") for machine in machines] == [204, 204]

    until(lambda: len(n2.boots) == 2)
    until(lambda: bmc.power_state(n1) == "On")
    assert (bmc.calls, len(n1.boots)) == ([("n1", "GracefulRestart"), ("n2", "GracefulRestart")], 1)
