"""What a provider is told of the API server's failures: whether a write may have landed."""

import json

import pytest

from nodemend._kube.api import Api, ApiError
from nodemend._programs.child import free_port
from nodemend.providers import LoginError, NotNowError, ProviderError
from nodemend.tasks.provider_api import ProviderApi

PODS = "/api/v1/namespaces/default/pods"


def test_a_refused_connection_is_known_not_to_have_landed(sandbox, tmp_path):
    config = json.loads(sandbox.control_plane.kubeconfig("admin").read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    (file := tmp_path / "kubeconfig").write_text(json.dumps(config))

    with pytest.raises(NotNowError):
        ProviderApi(Api.connect(kubeconfig=file), "default").create(PODS, {})


@pytest.mark.parametrize(
    ("status", "raised"), [(429, NotNowError), (403, LoginError), (422, ProviderError), (500, ApiError)]
)
def test_only_a_servers_error_leaves_a_write_in_doubt(proxy, monkeypatch, status, raised):
    monkeypatch.setenv("KUBECONFIG", proxy.env["KUBECONFIG"])
    proxy.refuse = lambda _: status

    with pytest.raises(raised) as caught:
        ProviderApi(Api.connect(), "default").create(PODS, {})

    assert caught.type is raised
