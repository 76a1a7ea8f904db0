"""What a test needs to drive a provider as the engine would."""

import secrets
from datetime import UTC, datetime, timedelta

from nodemend._kube.api import Api
from nodemend.providers import Call
from nodemend.providers._installed import configured
from nodemend.tasks.provider_api import ProviderApi


def provider_of(cluster, **keys):
    """With the engine's own user, and the test's namespace for its pods."""
    api = Api.connect(kubeconfig=cluster.sandbox.control_plane.kubeconfig("nodemend"))
    entry = configured("tested", keys)
    return entry.kind(entry.settings, ProviderApi(api, cluster.namespace))


def call_for(provider, node, **fields):
    deadline = datetime.now(UTC) + timedelta(minutes=10)
    usual = {"id": secrets.token_hex(6), "timeout": provider.settings.call_timeout, "deadline": deadline}
    return Call(node=node, status=provider.status(node), **usual | fields)
