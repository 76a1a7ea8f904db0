"""Chooses the cluster and the user as kubectl does: from a kubeconfig, the pod's service account or KUBERNETES_MASTER.

Where a kubeconfig leads to no server, kubectl guesses: localhost:8080, or the pod's own cluster although the context
names another. A guess is no ground for a reboot, so those are refused.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec

from nodemend._errors import InvalidInputError
from nodemend._kube.kubeconfig import ClusterEntry, Context, KubeconfigError, UserEntry, read_context

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True)
class ClientConfig:
    context: Context
    source: str  # for messages, such as "the kubeconfig /etc/config"
    namespace: str
    reload: Callable[[], "ClientConfig"]  # from the same context, whichever is current by then


def load(context_name: str | None, kubeconfig: Path | str | None) -> ClientConfig:
    """`kubeconfig` stands in for KUBECONFIG, and may be a list like it."""
    home = os.path.expanduser("~")  # noqa: PTH111  Path.home() raises for a user id that has no name
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or f"{home}/.kube/config")
    source = f"the kubeconfig {paths}"
    try:
        found = read_context([Path(path) for path in paths.split(os.pathsep) if path], context_name)
        if found is None and (context_name or not _has_default_server()):
            raise InvalidInputError(f"there is no kubeconfig at {paths}; set KUBECONFIG, or try `nodemend sandbox`")
        context = found or Context()
        if not (context.cluster.server or context.cluster_name or context.user_name) and _uses_service_account():
            return _from_pod()
        context = _with_server(context)
        _check_user(context)
    except (KubeconfigError, OSError) as error:
        raise InvalidInputError(f"cannot use {source}: {error}") from None
    return ClientConfig(context, source, "default", partial(load, context.name, paths))


def _has_default_server() -> bool:
    return bool(os.environ.get("KUBERNETES_MASTER")) or _uses_service_account()


def _uses_service_account() -> bool:
    """Whether this is a pod. One that has no token can still go by KUBERNETES_MASTER."""
    if not (os.environ.get("KUBERNETES_SERVICE_HOST") and os.environ.get("KUBERNETES_SERVICE_PORT")):
        return False
    return (_SERVICE_ACCOUNT / "token").is_file() or not os.environ.get("KUBERNETES_MASTER")


def _from_pod() -> ClientConfig:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    if ":" in host:
        host = f"[{host}]"
    cluster, namespace = ClusterEntry(server=f"https://{host}:{port}"), "default"
    if (_SERVICE_ACCOUNT / "ca.crt").exists():
        cluster.certificate_authority = str(_SERVICE_ACCOUNT / "ca.crt")
    if (_SERVICE_ACCOUNT / "namespace").exists():
        namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
    context = Context(cluster=cluster, user=UserEntry(token_file=str(_SERVICE_ACCOUNT / "token")))
    return ClientConfig(context, "the pod's service account, and no kubeconfig names a cluster", namespace, _from_pod)


def _with_server(context: Context) -> Context:
    if context.cluster.server:
        return context
    if (server := os.environ.get("KUBERNETES_MASTER")) and not _uses_service_account():
        return replace(context, cluster=msgspec.structs.replace(context.cluster, server=server))
    if not context.name:
        raise KubeconfigError("it sets no current-context; choose one with --context")
    raise KubeconfigError(f"the context {context.name} has no cluster with a server")


def _check_user(context: Context) -> None:
    """kubectl stops at these too. To go on would be to act as somebody else."""
    user = context.user
    if (user.as_uid or user.as_groups or user.as_user_extra) and not user.as_user:
        raise KubeconfigError(f"the user {context.user_name} has as-uid, as-groups or as-user-extra without `as`")
    if context.user_name and not context.user_file and context.cluster.server.lower().startswith("https://"):
        raise KubeconfigError(f"the context {context.name} names the user {context.user_name}, which is not defined")
