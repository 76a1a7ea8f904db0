"""Parts of kubeconfigs, and what an echo server sees of nodemend."""

import base64
import json

from nodemend._kube.api import Api

EXEC_VERSION = "client.authentication.k8s.io/v1"


def kubeconfig(name, cluster=None, user=None):
    """A context, a cluster and a user, all of one name."""
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster or {"server": f"https://127.0.0.1:1/{name}"}}],
        "users": [{"name": name, "user": user or {"token": name}}],
    }


def exec_user(command, *arguments, **more):
    entry = {"apiVersion": EXEC_VERSION, "command": command, "args": list(arguments), "interactiveMode": "IfAvailable"}
    return {"exec": entry | more}


def credential(**status):
    return json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status})


def jwt(expiry, subject="ops"):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry, "sub": subject}).encode())
    return f"e30.{claims.decode().rstrip('=')}.x"


def oidc_user(**config):
    given = {key.replace("_", "-"): value for key, value in config.items()}
    return {
        "auth-provider": {"name": "oidc", "config": {"client-id": "a", "idp-issuer-url": "https://127.0.0.1:1"} | given}
    }


def data_of(file):
    return base64.b64encode(file.read_bytes()).decode()


def seen(api=None):
    """The URL, the certificate's name, and the headers that say who is asking."""
    return json.loads(json.loads((api or Api.connect()).request("GET", "/version").data)["gitCommit"])


def who(api=None):
    return " ".join(seen(api).get("authorization", []))
