"""Wait for the node's volumes to detach. Owns `nodemend.io/volume-protection`."""

from nodemend._decisions.stages import detach_volumes as volumes
from nodemend._decisions.stages.drain import Pods
from nodemend._decisions.stages.verdicts import Done, GoBack, Verdict, Wait
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def detach_volumes(step: Step) -> Verdict:
    step.check_volumes()
    last_stage = step.run.action == "drain"  # otherwise `remediate` makes the consistent read
    pods = step.classify(step.list_pods(consistent=last_stage)) if step.attached or last_stage else Pods()
    return emptiness(step, pods)


def emptiness(step: Step, pods: Pods) -> Done | Wait | GoBack:
    keepers = volumes.keepers(pods, step.run) if step.attached else []
    kept = [volume for pod in keepers for volume in step.cluster.volumes(pod)]
    return volumes.decide(step.node, step.run, pods, step.attached, kept)
