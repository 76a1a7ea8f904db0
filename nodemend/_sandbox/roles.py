"""A service account for each role, to sign in with."""

from typing import NamedTuple

from nodemend._decisions.rights import FLEET_VERBS, GET, POOL_VERBS, STEER
from nodemend._kube.reviews import AUDIENCE, GROUP
from nodemend._sandbox.objects import Objects

_RBAC = "rbac.authorization.k8s.io"
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"
_OPERATOR = (GET, "cordon", "drain", "reboot", STEER)


class Role(NamedTuple):
    about: str
    verbs: tuple[str, ...]
    pools: tuple[str, ...] = ()


# The first three are the chart's.
ROLES = {
    "viewer": Role("reads", (GET,)),
    "operator": Role("also cordons, drains, reboots and steers", _OPERATOR),
    "admin": Role("may do anything", (*POOL_VERBS, *FLEET_VERBS)),
    "h100-team": Role("an operator of the pool h100 alone", _OPERATOR, ("h100",)),
}


def token(objects: Objects, role: str) -> str:
    return str(objects.create(f"{_ACCOUNTS}/{role}/token", {"spec": {"audiences": [AUDIENCE]}})["status"]["token"])


def add(objects: Objects) -> None:
    for name, role in ROLES.items():
        objects.create(_ACCOUNTS, {"metadata": {"name": name}})
        named = {"metadata": {"name": f"sandbox-{name}"}}
        rule = {"apiGroups": [GROUP], "resources": ["pools"], "verbs": role.verbs, "resourceNames": role.pools}
        objects.create(f"/apis/{_RBAC}/v1/clusterroles", named | {"rules": [rule]})
        binding = {
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": f"sandbox-{name}"},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
        }
        objects.create(f"/apis/{_RBAC}/v1/clusterrolebindings", {**named, **binding})
