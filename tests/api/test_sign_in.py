"""The sign-in link, requests from other sites, and the console's files."""

import re

import pytest

from tests.harness.api import RBAC, Caller
from tests.harness.waiting import until


def links(api):
    return re.findall(r"the console is at \S+/#(\S+)", api.log.read_text())


def exchange(api, code, **headers):
    return Caller(api, code).request("POST", "/sign-in", headers=headers)


@pytest.fixture
def local_user(api, cluster):
    """May run an API, and of nodemend's verbs has `get` and `cordon` on the pool a."""
    user = api.account(cluster, "get cordon", "a")
    named = {"metadata": {"name": user.account}}
    rules = [
        {"apiGroups": ["authentication.k8s.io", "authorization.k8s.io"], "resources": ["*"], "verbs": ["create"]},
        {"apiGroups": [""], "resources": ["nodes", "namespaces"], "verbs": ["get", "list", "watch"]},
    ]
    cluster.objects.create(f"{RBAC}/clusterroles", named | {"rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user.account}
    subjects = [{"kind": "User", "name": user.name}]
    cluster.objects.create(f"{RBAC}/clusterrolebindings", named | {"roleRef": role, "subjects": subjects})
    return user


def test_a_link_works_once_on_loopback_with_the_rights_of_the_kubeconfigs_user(api, cluster, local_user, ours, theirs):
    assert links(api) == []
    assert exchange(api, "nodemend-link-").status == 401
    kubeconfig = cluster.sandbox.control_plane.write_kubeconfig(local_user.account, local_user.token)
    api.start(flags=["--sign-in-link"], env={"KUBECONFIG": str(kubeconfig)})
    [code] = until(lambda: links(api))

    assert Caller(api, code).request("GET", "/nodes").status == 401, "a code is good for nothing but its exchange"
    for headers in ({"X-Forwarded-For": "192.0.2.1"}, {"Host": "nodemend.example.com"}):
        assert "only on loopback" in exchange(api, code, **headers).json()["error"]
    assert exchange(api, code + "x").status == 401
    session = Caller(api, exchange(api, code).json()["token"])

    assert "has been used" in exchange(api, code).json()["error"]
    assert session.get("/me") == {
        "user": local_user.name,
        "verbs": {"*": [], "a": ["get", "cordon"]},
    }
    assert session.client.submit(ours.name, "cordon").wait(45).requested_by == local_user.name
    for node, action in ((ours, "reboot"), (theirs, "cordon")):
        assert session.post("/runs", node=node.name, action=action).status == 403
    assert session.request("GET", "/me", headers={"Forwarded": "for=192.0.2.1"}).status == 401
    assert session.token not in api.log.read_text()
    assert exchange(api, session.token).status == 422

    assert session.post("/sign-out").status == 200
    assert session.request("GET", "/me").status == 401
    assert exchange(api, links(api)[1]).status == 200


def test_no_link_is_offered_where_others_can_reach_the_api(stopped):
    result = stopped.cli("api", "--sign-in-link", "--set", "api.tls_proxy=true")

    assert (result.returncode, "needs api.host on loopback" in " ".join(result.stderr.split())) == (2, True)


def test_only_the_consoles_own_page_may_post(api, ours):
    for headers, status in (
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Origin": api.url}, 403),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": api.url}, 202),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://behind-a-proxy.example.com"}, 202),
    ):
        response = api.admin.request("POST", "/runs", {"node": ours.name, "action": "cordon"}, headers)
        assert (response.status, "Access-Control-Allow-Origin" in response.headers) == (status, False), headers
    assert [entry.answer for entry in api.admin.client.audit() if "another site" in entry.detail] == ["forbidden"] * 4


def test_the_consoles_files_need_no_token_and_have_a_strict_policy(api):
    page = api.http.request("GET", f"{api.url}/")
    files = re.findall(r'(?:src|href)="([^"]+)"', page.data.decode())

    assert len(files) == 3
    for response in (page, *(api.http.request("GET", f"{api.url}/{file}") for file in files)):
        policy = response.headers["Content-Security-Policy"]
        assert (response.status, "default-src 'none'" in policy, "unsafe" in policy) == (200, True, False)
    for path in ("/assets/../app.py", "/assets/%2e%2e/%2e%2e/app.py", "/assets/missing.js"):
        assert api.http.request("GET", api.url + path).status in (401, 404)
