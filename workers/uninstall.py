"""Takes every mark of nodemend off the cluster. Needs neither the engine nor Redis."""

from collections.abc import Iterator
from contextlib import suppress

from nodemend._decisions import node_records
from nodemend._decisions.stages.drain import DEADLINE_ANNOTATION
from nodemend._decisions.uninstall import Cleanup, cleanup
from nodemend._errors import RefusedError
from nodemend._kube import jobs, lease, ledger
from nodemend._kube.api import ApiError, ConflictError, NotFoundError
from nodemend._kube.cluster import NODES, Cluster
from nodemend._kube.watch import list_all
from nodemend._records.base import UnreadableError
from nodemend._records.job_objects import Job
from nodemend._records.keys import RUN
from nodemend._records.objects import Node, Object
from nodemend.config.settings import Settings


class Uninstall:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self._namespace = settings.namespace or cluster.api.own_namespace
        self.jobs_unseen: list[str] = []  # which must not keep the finalizers on the Nodes
        nodes = list_all(cluster.api, NODES, Node).items
        self.cleanups = [found for node in nodes if (found := cleanup(node, self._settings))]
        ours = {
            f"ConfigMap {self._namespace}/{ledger.NAME}": ledger.path(self._namespace),
            f"Lease {self._namespace}/{lease.NAME}": lease.path(self._namespace),
        }
        self.objects = {name: path for name, path in ours.items() if cluster.api.find(path, Object)}
        self._job_objects = {
            f"Job {job.full_name}": f"{jobs.path(job.metadata.namespace)}/{job.name}" for job in self._jobs(nodes)
        }
        self.objects |= self._job_objects

    def _jobs(self, nodes: list[Node]) -> Iterator[Job]:
        """The settings at hand may not be the engine's, so the runs' records name namespaces too."""
        in_use = {self._settings.job_namespace} if self._settings.jobs else set()
        for node in nodes:
            with suppress(UnreadableError):
                run = node_records.read_run(node)
                in_use |= {run.open_job.namespace} if run and run.open_job else set()
        for namespace in sorted({self._settings.job_namespace, *in_use}):
            try:
                yield from jobs.Jobs(self._cluster.api, namespace).ours()
            except ApiError as error:
                if namespace in in_use or error.status != 403:  # without Jobs, the chart grants no right to them
                    self.jobs_unseen.append(f"Jobs may still run in {namespace}: {error}")

    def require_engine_down(self, patience: float) -> None:
        if holder := lease.Lease(self._cluster.api, self._namespace, "", patience).live_holder(patience):
            raise RefusedError(
                f"the controller {holder} is running and would put its marks back; stop the engine first"
            )

    def free(self, name: str) -> Cleanup | None:
        """Decided anew from the Node as it is now, since others write to it too."""
        while (node := self._cluster.node(name)) and (found := cleanup(node, self._settings)):
            if RUN in node.annotations:
                self._cluster.unannotate_pods(name, DEADLINE_ANNOTATION)
            with suppress(ConflictError):
                self._cluster.patch_node(node, found.patch)
                return found
        return None

    def delete_objects(self, *, only_jobs: bool = False) -> None:
        for path in (self._job_objects if only_jobs else self.objects).values():
            with suppress(NotFoundError):
                self._cluster.api.request("DELETE", path, {"propagationPolicy": "Background"})  # a Job's pod too
