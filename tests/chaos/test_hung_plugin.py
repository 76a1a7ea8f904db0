"""The real processes against a credential plugin that hangs once, under the real deadline of 30 s."""

import json

from tests.harness.waiting import until
from tests.kube.kubeconfigs import credential, exec_user


def test_a_controller_leads_though_its_plugin_hung_at_the_start_or_at_a_renewal(stopped, cluster, tmp_path):
    def spawn(part, script):
        config["users"][0]["user"] = exec_user("sh", "-c", f"cd {tmp_path}; {script}; echo '{valid}'")
        (tmp_path / part).write_text(json.dumps(config))
        return stopped.spawn(part, env={"KUBECONFIG": str(tmp_path / part)})

    config = json.loads(stopped.sandbox.control_plane.kubeconfig("nodemend").read_text())
    valid, refused = credential(token=config["users"][0]["user"]["token"]), credential(token="expired")
    stopped.configure({})

    worker = spawn("worker", "mkdir worker-hung 2>/dev/null && sleep 1000")
    controller = spawn("controller", "mkdir controller-hung 2>/dev/null && sleep 1000")
    until(lambda: stopped.client.engine().controller and stopped.client.engine().workers, seconds=90)
    assert (worker.exit_code, controller.exit_code) == (None, None)
    controller.kill()

    script = f"mkdir first 2>/dev/null && echo '{refused}' && exit; mkdir second 2>/dev/null && sleep 1000"
    controller = spawn("controller", script)
    until(lambda: f"-{controller.process.pid}-" in (stopped.client.engine().controller or ""), seconds=90)

    assert stopped.log.read_text().count("it was killed after 30 s") >= 3
    node = cluster.node()
    stopped.submit(node)
    stopped.reaches(node, state="succeeded")
