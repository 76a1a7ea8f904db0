"""Checks an installation. Each finding says how to fix it."""

from collections.abc import Callable, Iterator

from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._client.asking import new_id
from nodemend._client.session import RedisBackend
from nodemend._decisions import node_records
from nodemend._decisions.stages.table import FINALIZERS
from nodemend._errors import NodemendError, WrongClusterError
from nodemend._kube import permissions
from nodemend._kube.api import Api
from nodemend._kube.cluster import BUDGETS, NODES, Cluster
from nodemend._kube.watch import list_all
from nodemend._records.base import UnreadableError
from nodemend._records.examinations import Examined, Progress
from nodemend._records.intake import Query
from nodemend._records.objects import DisruptionBudget, Node
from nodemend._records.reports import Fleet
from nodemend._store import capacity, connection, examinations, heartbeats, intake, status_store
from nodemend._store.primary import primary_at
from nodemend._text import count, some
from nodemend._values import phrases
from nodemend.config import lint
from nodemend.config.lint.warning import SettingsWarning, policies
from nodemend.config.settings import Settings
from nodemend.tasks import job_trials
from nodemend.tasks.app import use_redis
from nodemend.tasks.examine import examine
from nodemend.tasks.probe import probe
from nodemend.workers import startup
from nodemend.workers.checks import history, pdbs, providers, spread, standby
from nodemend.workers.checks import settings as settings_checks
from nodemend.workers.checks.finding import Finding

_ROUND_TRIP_SECONDS = 10
_SILENT_SECONDS = 30
_GRANT = "Grant them; the Helm chart's roles show what each part needs."


class Doctor:
    def __init__(self, settings: Settings, context: str | None, progress: Callable[[int, int], None]) -> None:
        """`progress` is told how many of how many questions the providers have answered."""
        self._settings, self._context, self._progress = settings, context, progress
        self._cluster: Cluster | None = None
        self._session: RedisBackend | None = None
        self._identity: str | None = None
        self._workers_jobs: dict[str, str] = {}
        remediates = [policy.remediate for _, policy in policies(settings)]
        self._deletes_nodes = any("delete" in (one.provider, *(s.provider for s in one.steps)) for one in remediates)

    def examine(self) -> Iterator[Finding]:
        """A check that fails does not stop those that do not depend on it."""
        yield from _guarded("cluster", self._reach_cluster, "Check KUBECONFIG and --context, and the network.")
        yield from _guarded("redis", self._reach_redis, "Start Redis or `nodemend up`, and check NODEMEND_REDIS_URL.")
        if session := self._session:
            yield from _guarded("redis", lambda: _durability(session.redis), "Allow nodemend's Redis user INFO.")
            yield from _guarded("leader", lambda: self._leader(session), "The controller's log says more.")
            yield from _guarded("workers", lambda: self._workers(session), "The workers' logs say more.")
            yield from _guarded("history", lambda: history.findings(session.redis, self._settings), "Check Redis.")
        if cluster := self._cluster:
            yield from _guarded("finalizers", lambda: self._finalizers(cluster), "Allow listing nodes.")
            yield from _guarded("jobs", lambda: self._jobs(cluster), "Check the API server.")
            yield from _guarded("spread", lambda: self._spread(cluster), "Allow listing pods.")
            yield from _guarded("pdbs", lambda: _budgets(cluster), "Allow listing poddisruptionbudgets and pods.")
            yield from _guarded(
                "settings", lambda: _settings_against_nodes(self._settings, cluster), "Allow listing nodes."
            )
        yield from map(_about_settings, lint.warnings(self._settings))

    def _reach_cluster(self) -> Iterator[Finding]:
        cluster = Cluster(Api.connect(self._context))
        self._identity, self._cluster = cluster.identity(), cluster
        yield Finding("cluster", "ok", "the API server answers")

    def _reach_redis(self) -> Iterator[Finding]:
        session = RedisBackend(startup.redis_url(self._settings, self._identity))
        with session.reaching():
            session.redis.ping()
        try:
            if self._identity:
                heartbeats.require_cluster(session.redis, self._identity)
        except WrongClusterError as error:
            yield Finding("redis", "error", str(error), "Name this cluster's Redis, or that Redis's cluster.")
            return
        self._session = session
        yield Finding("redis", "ok", f"Redis at {connection.address(session.url)} answers")
        if named := primary_at(session.url).standby:
            yield standby.finding(named)

    def _leader(self, session: RedisBackend) -> Iterator[Finding]:
        if leader := heartbeats.leader(session.redis):
            yield Finding("leader", "ok", f"{leader} leads")
            yield _allowed("the controller", session.ask(Query(id=new_id(), about="permissions")).names)
            if (fleet := status_store.fleet(session.redis)) and fleet.problem:
                yield Finding("leader", "error", fleet.problem, "Nothing is admitted until that is mended.")
            yield from _left_aside(fleet) if fleet else ()
            if fleet and not fleet.managed:
                yield Finding("nodes", "warning", "it manages no node", "Check node_selector and ignore_labels.")
            return
        yield Finding(
            "leader", "error", "no controller leads", "Start `nodemend controller`; if one runs, read its log."
        )
        if self._cluster:
            namespace = self._settings.namespace or self._cluster.api.own_namespace
            lacking = permissions.missing(self._cluster.api, "controller", namespace)
            yield _allowed("a controller with these credentials", lacking)

    def _workers(self, session: RedisBackend) -> Iterator[Finding]:
        if not (workers := heartbeats.workers(session.redis)):
            yield Finding(
                "workers", "error", "no worker consumes", "Start `nodemend worker`; if one runs, read its log."
            )
            return
        yield Finding("workers", "ok", f"{count(len(workers), 'worker')}: {some(workers, 4)}")
        use_redis(session.url)
        probe.apply_async((reply_to := new_id(), self._deletes_nodes))
        replies = (intake.await_answer(session.redis, reply_to, 1) for _ in range(_ROUND_TRIP_SECONDS))
        if (reply := next(filter(None, replies), None)) is None:
            message = f"no worker answered a task within {_ROUND_TRIP_SECONDS}s"
            yield Finding("celery", "error", message, "Restart the workers, or add some if they are only busy.")
            return
        yield Finding("celery", "ok", "a task went to a worker and its answer came back")
        if reply.refusal:
            yield Finding(
                "permissions", "error", f"a worker says: {reply.refusal}", "Check its kubeconfig and network."
            )
        else:
            yield _allowed("a worker", reply.names)
        if unknown := self._settings.providers.keys() - set(reply.providers):
            fix = "Restart the workers with these settings."
            yield Finding("providers", "error", f"a worker's settings lack {some(unknown, 5)}", fix)
        if not reply.refusal and (unknown := self._settings.jobs.keys() - reply.jobs.keys()):
            fix = "Restart the workers with these settings."
            yield Finding("jobs", "error", f"a worker's settings lack {some(unknown, 5)}", fix)
        self._workers_jobs = reply.jobs
        if reply.providers:
            yield from self._providers(session)

    def _providers(self, session: RedisBackend) -> Iterator[Finding]:
        examine.apply_async((reply_to := new_id(),))
        examined: list[Examined] = []
        while True:
            posts = (examinations.take(session.redis, reply_to, 1) for _ in range(_SILENT_SECONDS))
            progress = next(filter(None, posts), Progress(error=f"it has said nothing for {_SILENT_SECONDS}s"))
            if progress.error:
                message = f"a worker could not ask the providers: {progress.error}"
                yield Finding("providers", "error", message, "The workers' logs say more.")
            if progress.finished or progress.error:
                break
            examined += progress.examined
            self._progress(len(examined), progress.total)
        yield from providers.findings(examined)

    def _finalizers(self, cluster: Cluster) -> Iterator[Finding]:
        led = bool(self._session and heartbeats.leader(self._session.redis))
        nodes = list_all(cluster.api, NODES, Node).items
        ours = [node for node in nodes if set(FINALIZERS) & set(node.metadata.finalizers)]
        left = [node.name for node in ours if not (led and self._accounted_for(node))]
        if not left:
            yield Finding("finalizers", "ok", "none is left over")
        elif led:
            fix = "`nodemend status NODE` says why; `nodemend release --force NODE` clears a corrupt record."
            yield Finding("finalizers", "error", f"no run or protection accounts for those on {some(left, 5)}", fix)
        else:
            fix = "Start the engine, or take them off with `nodemend uninstall`."
            yield Finding("finalizers", "error", f"with no controller, they block the deletion of {some(left, 5)}", fix)

    def _jobs(self, cluster: Cluster) -> Iterator[Finding]:
        """With these credentials if they suffice, since these settings may be newer than the workers'."""
        settings, problems = self._settings, self._workers_jobs
        if settings.jobs and job_trials.may_create(cluster.api, settings, "jobs.batch"):
            problems = problems | job_trials.problems(cluster.api, settings)
        fix = f"Mend the Job, or the namespace {settings.job_namespace}: create it, or see to its quota and policies."
        for name, problem in problems.items():
            if problem:
                yield Finding("jobs", "error", f"{name} could not start: {problem}", fix)
        if fine := [name for name, problem in problems.items() if not problem]:
            yield Finding("jobs", "ok", f"the API server would take {some(fine, 5)}; no image was pulled")
        if untried := settings.jobs.keys() - problems.keys():
            fix = "Start a worker with these settings, or use credentials that may create Jobs."
            yield Finding("jobs", "warning", f"nobody could try {some(untried, 5)}", fix)

    def _spread(self, cluster: Cluster) -> Iterator[Finding]:
        """Only an installation with a standby is meant to outlive a node."""
        if self._session and primary_at(self._session.url).standby:
            yield from spread.findings(cluster.api, self._settings.namespace or cluster.api.own_namespace)

    def _accounted_for(self, node: Node) -> bool:
        try:
            run = node_records.read_run(node)
            return bool(run and run.finalizers) or node_records.read_memory(node).protected
        except UnreadableError:
            return False


def _guarded(check: str, look: Callable[[], Iterator[Finding]], fix: str) -> Iterator[Finding]:
    try:
        yield from look()
    except (NodemendError, RedisError, KombuError) as error:
        yield Finding(check, "error", str(error), fix)


def _left_aside(fleet: Fleet) -> Iterator[Finding]:
    if lost := [name for name, state in fleet.places.items() if state == "lost"]:
        fix = "Find out why they did not come back; then `nodemend release NODE` frees a place."
        yield Finding("lost nodes", "warning", f"they keep their places in the budget: {some(lost, 5)}", fix)
    for what, why in fleet.set_aside.items():
        fix = "Mend that; what does not depend on it goes on meanwhile."
        if what.startswith(phrases.RECEIVER):
            fix = "Its notifications wait. Try `nodemend notify test` on a worker. A removed one shows for an hour."
        elif not what.startswith((phrases.NODE, phrases.PROVIDER, phrases.WATCH, phrases.CLOCK)):
            fix = "Correct the sender or, for an alert, alertmanager.node_labels. This goes an hour after the last one."
        yield Finding("set aside", "warning", f"{what}: {why}", fix)


def _allowed(who: str, lacking: list[str]) -> Finding:
    if lacking:
        return Finding("permissions", "error", f"{who} may not {', '.join(lacking)}", _GRANT)
    return Finding("permissions", "ok", f"{who} has all that it needs")


def _durability(redis: connection.Redis) -> Iterator[Finding]:
    info = redis.info()
    if full := capacity.problem(share := capacity.used(redis)):
        yield Finding(
            "redis memory", "error" if share >= 1 else "warning", full, "The engine works off its own backlog."
        )
    if info.get("aof_enabled"):
        yield Finding("redis persistence", "ok", "every write goes to the append-only file")
    else:
        message = "a restart of Redis loses the timelines, and requests that have not reached their Node"
        yield Finding("redis persistence", "warning", message, "Set `appendonly yes`, on a volume that lasts.")
    if (policy := info.get("maxmemory_policy", "noeviction")) == "noeviction":
        yield Finding("redis eviction", "ok", "a full Redis refuses writes instead of dropping keys")
    else:
        message = f"with maxmemory-policy {policy}, a full Redis drops keys, accepted requests among them"
        yield Finding("redis eviction", "error", message, "Set `maxmemory-policy noeviction`.")


def _budgets(cluster: Cluster) -> Iterator[Finding]:
    budgets = list_all(cluster.api, BUDGETS, DisruptionBudget).items
    found = [
        Finding("pdbs", "warning", *words) for words in (*pdbs.closed(budgets), *pdbs.overlapping(cluster, budgets))
    ]
    fine = f"each of {count(len(budgets), 'PodDisruptionBudget')} can allow an eviction"
    yield from found or [Finding("pdbs", "ok", fine)]


def _settings_against_nodes(settings: Settings, cluster: Cluster) -> Iterator[Finding]:
    return map(_about_settings, settings_checks.warnings(settings, list_all(cluster.api, NODES, Node).items))


def _about_settings(warning: SettingsWarning) -> Finding:
    return Finding("settings", "warning", warning.message, warning.fix)
