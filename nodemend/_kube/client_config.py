"""Finds the cluster and the credentials as kubectl does: in a kubeconfig, or else inside a pod.

The Kubernetes client turns a context into its `Configuration`. It is given only the chosen cluster and user, so that
it has nothing to merge, and never an exec plugin, which it would run without a deadline.
"""

import base64
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kubernetes import client, config

from nodemend._errors import InvalidInputError
from nodemend._kube.exec_plugin import Credential, ExecPlugin
from nodemend._kube.kubeconfig import Context, KubeconfigError, read_context

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_BEFORE_PLUGIN = {"auth-provider", "token", "tokenFile", "username", "client-certificate", "client-certificate-data"}
_RENEW_EARLY_SECONDS = 300


@dataclass(frozen=True)
class ClientConfig:
    configuration: Any  # the Kubernetes client's
    namespace: str
    reload: Callable[[], "ClientConfig"]  # from the same context, whichever is current by then


def load(context_name: str | None, kubeconfig: Path | str | None) -> ClientConfig:
    """`kubeconfig` stands in for KUBECONFIG, and may be a list like it."""
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    try:
        context = read_context([Path(path) for path in paths.split(os.pathsep) if path], context_name)
        if context:
            return ClientConfig(_from_context(context), "default", partial(load, context.name, paths))
    except InvalidInputError:
        raise
    except (KubeconfigError, config.ConfigException, OSError) as error:
        raise InvalidInputError(f"cannot use the kubeconfig {paths}: {error}") from None
    except (TypeError, AttributeError, KeyError, ValueError):  # their text may quote a token
        raise InvalidInputError(f"{paths} is not a valid kubeconfig") from None
    if context_name or "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise InvalidInputError(f"there is no kubeconfig at {paths}; set KUBECONFIG, or try `nodemend sandbox`")
    return _from_pod()


def _from_pod() -> ClientConfig:
    configuration = client.Configuration()
    try:
        config.load_incluster_config(configuration)
        return ClientConfig(configuration, _POD_NAMESPACE.read_text().strip(), _from_pod)
    except (config.ConfigException, OSError) as error:
        raise InvalidInputError(f"there is no kubeconfig, and the pod's service account is unusable: {error}") from None


def _from_context(context: Context) -> Any:
    if "as" in context.user:  # the client would ignore it, and go on as somebody else
        raise KubeconfigError(f"the context {context.name} impersonates a user with `as`, which nodemend cannot do")
    if "exec" in context.user and _BEFORE_PLUGIN.isdisjoint(context.user):
        return _from_plugin(context)
    user = {key: value for key, value in context.user.items() if key != "exec"}
    if "tokenFile" in user and Path(user["tokenFile"]).is_file():
        user.pop("token", None)  # kubectl prefers the file, and the client the token
    if "username" in user:
        user.setdefault("password", "")  # without the key, the client would go on as nobody
    if "auth-provider" in user:
        return _from_auth_provider(context, user)
    return _configuration(context.cluster, user)


def _from_auth_provider(context: Context, user: dict[str, Any]) -> Any:
    _configuration(context.cluster, {})  # so that a mistake in the cluster entry is not blamed on the provider
    failure = f"the auth-provider of the context {context.name} gave no credentials"
    try:
        configuration = _configuration(context.cluster, user)
    except Exception as error:  # its text may quote a token, a command line or an identity provider's reply
        raise KubeconfigError(f"{failure}: {type(error).__name__}") from None
    if not (configuration.api_key or configuration.cert_file):  # the client would go on as nobody
        raise KubeconfigError(failure)
    return configuration


def _from_plugin(context: Context) -> Any:
    plugin = ExecPlugin(context)
    credential = plugin.run()
    user = {}
    if credential.client_certificate_data and credential.client_key_data:
        user["client-certificate-data"] = base64.b64encode(credential.client_certificate_data.encode())
        user["client-key-data"] = base64.b64encode(credential.client_key_data.encode())
    configuration = _configuration(context.cluster, user)
    if credential.token:
        _use_token(configuration, plugin, credential)
    return configuration


def _use_token(configuration: Any, plugin: ExecPlugin, credential: Credential) -> None:
    """The client calls the hook whenever it is asked for the token."""
    renew_at = math.inf
    if credential.expiration_timestamp:
        expiry = credential.expiration_timestamp.timestamp()
        # Not before half of its time is over, or a plugin that caches its token would be run every second.
        renew_at = expiry - min(_RENEW_EARLY_SECONDS, (expiry - time.time()) / 2)

    def renew_if_due(_: Any) -> None:
        if time.time() >= renew_at and (renewed := plugin.run()).token:
            _use_token(configuration, plugin, renewed)

    configuration.api_key["BearerToken"] = f"Bearer {credential.token}"
    configuration.refresh_api_key_hook = renew_if_due


def _configuration(cluster: dict[str, Any], user: dict[str, Any]) -> Any:
    only = {
        "clusters": [{"name": "chosen", "cluster": cluster}],
        "users": [{"name": "chosen", "user": user}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    configuration = client.Configuration()
    config.load_kube_config_from_dict(only, "chosen", configuration, persist_config=False)
    if "proxy-url" in cluster:
        configuration.no_proxy = ""  # to kubectl, NO_PROXY limits only the proxies of the environment
    return configuration
