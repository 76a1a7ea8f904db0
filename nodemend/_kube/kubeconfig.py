"""Finds the cluster and the credentials as kubectl does: in a kubeconfig, or else inside a pod."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from nodemend._errors import InvalidInputError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class ClientConfig:
    configuration: Any  # the Kubernetes client's
    namespace: str
    reload: Callable[[], "ClientConfig"]  # from the same context, whichever is current by then


def find(context: str | None, kubeconfig: Path | str | None) -> ClientConfig:
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    try:
        if any(Path(path).is_file() for path in paths.split(os.pathsep)):
            return _in_kubeconfig(context, paths)
        if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise InvalidInputError(f"there is no kubeconfig at {paths}; set KUBECONFIG, or try `nodemend sandbox`")
        config.load_incluster_config(configuration := client.Configuration())
        return ClientConfig(configuration, _POD_NAMESPACE.read_text().strip(), partial(find, None, paths))
    except InvalidInputError:
        raise
    except (config.ConfigException, OSError) as error:
        raise InvalidInputError(f"cannot use the kubeconfig {paths}: {_without_entry(str(error))}") from None
    except (yaml.YAMLError, TypeError, AttributeError, KeyError, ValueError):  # their text may quote a token
        raise InvalidInputError(f"{paths} is not a valid kubeconfig") from None
    except Exception as error:  # an identity provider's
        raise InvalidInputError(f"cannot get the credentials that {paths} names: {type(error).__name__}") from None


def _in_kubeconfig(context: str | None, paths: str) -> ClientConfig:
    """The client ignores impersonation and a plugin that fails, and would go on as somebody else."""
    if (merged := KubeConfigMerger(paths).config) is None:
        raise config.ConfigException("it is empty")
    loader = KubeConfigLoader(merged, context, config_base_path=None)
    name, user = loader.current_context["name"], loader._user or {}
    if "as" in user:
        raise config.ConfigException(f"the context {name} impersonates a user with `as`, which nodemend cannot do")
    for key in ("server", "proxy-url", "tls-server-name"):
        if not isinstance(loader._cluster.safe_get(key), str | None):
            raise config.ConfigException(f"the {key} of the context {name} is not text")
    loader.load_and_set(configuration := client.Configuration())
    if "exec" in user and not (configuration.api_key or configuration.cert_file):
        raise config.ConfigException(f"the exec plugin {user['exec']['command']} gave no credentials")
    return ClientConfig(configuration, "default", partial(find, name, paths))


def _without_entry(message: str) -> str:
    """The client's messages go on to quote a whole entry, with its secrets."""
    return message.partition("/{")[0]


def _log_without_entry(record: logging.LogRecord) -> bool:
    if record.module == "kube_config":
        record.msg, record.args = _without_entry(record.getMessage()), ()
    return True


logging.root.addFilter(_log_without_entry)  # the client logs a plugin's failure there, and does not raise it
