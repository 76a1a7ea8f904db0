"""The API's real process, and callers with real service accounts and roles."""

import json
import secrets
from contextlib import suppress
from pathlib import Path

import urllib3

from nodemend import Client
from nodemend._kube.api import NotFoundError
from nodemend._programs.child import free_port
from tests.harness import forks
from tests.harness.waiting import until

RBAC = "/apis/rbac.authorization.k8s.io/v1"


def token_of(sandbox, user="admin"):
    return json.loads(sandbox.control_plane.kubeconfig(user).read_text())["users"][0]["user"]["token"]


class Caller:
    def __init__(self, api, token, name="admin"):
        self.api, self.token, self.name = api, token, name
        self.client = Client(server=api.url, token=token)

    def request(self, method, path, body=None, headers=None, **options):
        sent = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        url = f"{self.api.url}/api/v1{path}"
        return self.api.http.request(method, url, body=data, headers=sent | (headers or {}), **options)

    def get(self, path):
        response = self.request("GET", path)
        assert response.status == 200, response.data
        return response.json()

    def post(self, path, key=None, **body):
        return self.request("POST", path, body, {"Idempotency-Key": key} if key else {})

    def stream(self, query=""):
        """The events of /changes, each as its name and its data. A keep-alive is (None, None)."""
        response = self.request("GET", f"/changes{query}", preload_content=False)
        assert response.status == 200, response.data
        return _events(response)

    def cli(self, *arguments, **options):
        """With neither Redis's address nor a kubeconfig."""
        return forks.run([*arguments, "--server", self.api.url], {"NODEMEND_TOKEN": self.token}, **options)


def _events(response):
    with response:
        unread = b""
        while piece := response.read1(1 << 16):
            *blocks, unread = (unread + piece).split(b"\n\n")
            for block in blocks:
                fields = dict(line.split(": ", 1) for line in block.decode().splitlines())
                yield fields.get("event"), json.loads(fields.get("data", "null"))


class Account(Caller):
    """A service account. Its rights can be given and taken."""

    def __init__(self, api, cluster, audiences=()):
        self._objects, self._namespace = cluster.objects, cluster.namespace
        self.account, self._bindings = f"user-{secrets.token_hex(3)}", []
        path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts"
        self._objects.create(path, {"metadata": {"name": self.account}})
        asked = self._objects.create(f"{path}/{self.account}/token", {"spec": {"audiences": list(audiences)}})
        super().__init__(api, asked["status"]["token"], f"system:serviceaccount:{cluster.namespace}:{self.account}")

    def allow(self, verbs, *pools, resource="pools"):
        """Returns once the API server's authorizer knows."""
        name = f"{self.account}-{len(self._bindings)}-{secrets.token_hex(2)}"
        rule = {"apiGroups": ["nodemend.io"], "resources": [resource], "verbs": verbs.split(), "resourceNames": pools}
        self._objects.create(f"{RBAC}/clusterroles", {"metadata": {"name": name}, "rules": [rule]})
        subject = {"kind": "ServiceAccount", "name": self.account, "namespace": self._namespace}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
        self._objects.create(
            f"{RBAC}/clusterrolebindings", {"metadata": {"name": name}, "roleRef": role, "subjects": [subject]}
        )
        self._bindings.append(name)
        asked = {"group": "nodemend.io", "resource": resource, "verb": rule["verbs"][0], "name": next(iter(pools), "")}
        review = {"spec": {"user": self.name, "resourceAttributes": asked}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        until(lambda: self._objects.create(path, review)["status"]["allowed"])
        return self

    def revoke(self):
        """The latest."""
        with suppress(NotFoundError):
            self._objects.api.request("DELETE", f"{RBAC}/clusterrolebindings/{self._bindings.pop()}")


class Api:
    """It has the engine's settings and an empty database, and keeps its address and its database when restarted."""

    def __init__(self, engine, folder, url=None, port=None):
        self.engine, self.port, self.child = engine, port or free_port(), None
        self.url, self.log = f"http://127.0.0.1:{self.port}", Path(folder, f"api-{self.port}.log")
        self.file = Path(folder, f"history-{secrets.token_hex(3)}.db")
        self.database = url or f"sqlite:///{self.file}"
        self.http = urllib3.PoolManager(maxsize=32, retries=False, timeout=60)
        self.admin = Caller(self, token_of(engine.sandbox))

    def spawn(self, *settings, env=None, flags=()):
        settings = (f"api.port={self.port}", f"history.url={self.database}", *settings)
        flags = [*flags, *(f"--set={setting}" for setting in settings)]
        config = ["--config", self.engine.config] if self.engine.config.exists() else []
        self.child = forks.Forked("api", ["api", *config, *flags], env=self.engine.env | (env or {}), log=self.log)
        return self.child

    def start(self, *settings, **options):
        self.stop()
        child = self.spawn(*settings, **options)
        child.wait_until(lambda: self.http.request("GET", f"{self.url}/healthz").status == 200)
        return self

    def stop(self):
        """As by kill -9. Its heartbeat goes too, to spare clients the wait."""
        if self.child:
            self.child.kill()
            self.child = None
            self.engine.redis.delete("nodemend:v1:api")

    def account(self, cluster, verbs="", *pools, audiences=()):
        account = Account(self, cluster, audiences)
        return account.allow(verbs, *pools) if verbs else account
