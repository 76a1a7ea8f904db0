"""The `gcp` auth-provider, which kubectl dropped in 1.26 and the Kubernetes client still has.

The client runs gcloud or calls Google without a deadline. So this file is run as an exec plugin, which can be killed.
"""

import json
import os
import sys

from nodemend._kube.kubeconfig import AuthProvider, ClusterEntry, Exec, Variable
from nodemend._kube.login.credential import Credential
from nodemend._kube.login.exec_plugin import ExecPlugin

_VERSION = "client.authentication.k8s.io/v1"
_CONFIG = "GCP_AUTH_PROVIDER_CONFIG"


def log_in(provider: AuthProvider) -> Credential:
    env = [Variable(_CONFIG, json.dumps(provider.config))]
    entry = Exec(_VERSION, sys.executable, args=["-P", "-m", __name__], env=env)
    return ExecPlugin(entry, ClusterEntry(), "the gcp auth-provider").run()


def _print_credential() -> None:
    from kubernetes import client, config

    settings = json.loads(os.environ.pop(_CONFIG))
    only = {
        "clusters": [{"name": "gcp", "cluster": {}}],
        "users": [{"name": "gcp", "user": {"auth-provider": {"name": "gcp", "config": settings}}}],
        "contexts": [{"name": "gcp", "context": {"cluster": "gcp", "user": "gcp"}}],
    }
    try:
        config.kube_config.KubeConfigLoader(only, "gcp").load_and_set(client.Configuration())  # it updates `settings`
    except Exception as error:  # its text may quote a token or a command line
        sys.exit(f"the gcp auth-provider failed with {type(error).__name__}; gke-gcloud-auth-plugin replaces it")
    status = {"token": settings["access-token"], "expirationTimestamp": settings.get("expiry")}
    print(json.dumps({"apiVersion": _VERSION, "kind": "ExecCredential", "status": status}))


if __name__ == "__main__":
    _print_credential()
