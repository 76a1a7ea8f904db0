"""Wait for the node's volumes to detach."""

from nodemend._decisions.stages import table
from nodemend._decisions.stages.detach_volumes import Volumes, keepers
from nodemend._decisions.stages.drain import Pods
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def detach_volumes(step: Step) -> Volumes:
    step.check_volumes()
    if not (table.signals(step.run.action) and step.run.before_signal):  # else `remediate` makes the consistent read
        return read_volumes(step, step.classify(step.list_pods(consistent=True)))
    if step.attached:
        return read_volumes(step, step.classify(step.list_pods()))
    return Volumes()


def read_volumes(step: Step, pods: Pods) -> Volumes:
    if not step.attached:
        return Volumes(pods)
    kept = [volume for pod in keepers(pods, step.run) for volume in step.cluster.volumes(pod)]
    return Volumes(pods, step.attached, kept)
