"""A kubeconfig, or a list of them, means here what it means to kubectl."""

import json
import os
from urllib.parse import urlsplit

import pytest
import yaml

from nodemend import InvalidInputError
from nodemend._kube import client_config
from nodemend._kube.api import Api
from nodemend._kube.client_config import load
from nodemend._kube.urls import proxy_url
from tests.kube.kubeconfigs import credential, data_of, exec_user, jwt, kubeconfig, oidc_user, seen, who
from tests.kube.servers import proxy_server

STAGING, PROD = kubeconfig("staging"), kubeconfig("prod")
OTHER_STAGING = kubeconfig("staging", {"server": "https://127.0.0.1:2", "tls-server-name": "other"}, {"token": "other"})
STAGING_YAML = yaml.safe_dump(STAGING)
PROD_SERVER = "<<: {server: 'https://127.0.0.1:1/prod'}"

MERGES = {
    "the first current-context": [STAGING, PROD],
    "an empty current-context": [STAGING | {"current-context": ""}, PROD],
    "the whole of the first entry": [STAGING, OTHER_STAGING],
    "entries from several files": [{"current-context": "staging", "users": OTHER_STAGING["users"]}, PROD, STAGING],
    "missing and empty files": [None, "", "# nothing\n", {"clusters": None, "users": None}, STAGING, PROD],
    "JSON with tabs": [json.dumps(STAGING, indent="\t"), PROD],
    "JSON with a BOM": ["\ufeff" + json.dumps(STAGING), PROD],
    "YAML with a BOM and CRLF": ["\ufeff" + STAGING_YAML.replace("\n", "\r\n"), PROD],
    "UTF-16, as PowerShell writes it": [STAGING_YAML.encode("utf-16"), PROD],
    "tabs after colons and at the ends of lines": [STAGING_YAML.replace(": ", ":\t").replace("g\n", "g\t\n"), PROD],
    "two YAML documents": [yaml.safe_dump_all([STAGING, PROD])],
    "two files joined by cat": [STAGING_YAML + yaml.safe_dump(PROD)],
    "a merge key above": [STAGING_YAML.replace("    server:", f"    {PROD_SERVER}\n    server:")],
    "a merge key below": [STAGING_YAML.replace("/staging\n", f"/staging\n    {PROD_SERVER}\n")],
    "a list item left empty": [STAGING_YAML.replace("users:\n", "users:\n-\n")],
    "a name like a date": [STAGING_YAML.replace("staging", "2026-01-31")],
    "a name like a time": [STAGING_YAML.replace("staging", "10:30")],
}


@pytest.mark.parametrize("case", MERGES)
def test_files_are_merged_as_kubectl_merges_them(files, kubectl, case):
    files(*MERGES[case])
    theirs = json.loads(kubectl.run("config", "view", "--minify", "--raw", "--output=json").stdout)
    cluster, user = theirs["clusters"][0]["cluster"], theirs["users"][0]["user"]

    ours = load(None, None).context

    assert (ours.cluster.server, ours.cluster.tls_server_name) == (
        cluster["server"],
        cluster.get("tls-server-name", ""),
    )
    assert ours.user.token == user["token"]


REFUSALS = {
    "sets no current-context": [STAGING | {"current-context": None}],
    "has no context gone": [{"current-context": "gone"}, PROD],
    "has no cluster with a server": [STAGING | {"clusters": []}, PROD],
    "names the user staging, which is not defined": [STAGING | {"users": []}, PROD],
    "defines the cluster staging more than once": [STAGING | {"clusters": STAGING["clusters"] * 2}],
    "0/config is not a valid kubeconfig: line 2 is not valid YAML": ["users:\n- token: hunter2: a", PROD],
    "1/config is not a valid kubeconfig: .*users": [STAGING, {"users": "hunter2"}],
    "cluster a is malformed: .*insecure": [kubeconfig("a", {"server": "a", "insecure-skip-tls-verify": "false"})],
    "there is no kubeconfig": [None, ""],
}


@pytest.mark.parametrize("said", REFUSALS)
def test_what_kubectl_refuses_is_refused_without_its_secrets(files, kubectl, said):
    files(*REFUSALS[said])

    with pytest.raises(InvalidInputError, match=said) as caught:
        load(None, None)

    assert "hunter2" not in str(caught.value)
    assert kubectl.run("config", "view", "--minify").returncode != 0


@pytest.mark.parametrize(
    ("cluster", "user", "said"),
    [
        ({}, {"token": "hunter2", "as-groups": ["viewers"]}, "without `as`"),
        ({}, {"token": "hunter2", "as": "a\nb"}, "control character"),
        ({}, {"tokenFile": "gone"}, "cannot read a token from .*0/gone: No such file"),
        ({}, {"tokenFile": os.devnull}, "cannot read a token .* it is empty"),
        ({}, {"tokenFile": "a\0"}, "is not a path"),
        ({}, {"client-certificate-data": "hunter2"}, "client-certificate-data is not base64"),
        ({}, {"client-certificate": "config", "client-key": "config"}, "needs its own key"),
        ({}, {"auth-provider": {"name": "azure", "config": {"access-token": "hunter2"}}}, "no auth-provider 'azure'"),
        ({"certificate-authority": "gone"}, None, "cannot read the certificate-authority .*0/gone"),
        ({"certificate-authority": "config"}, None, "holds no PEM certificate"),
        ({"server": "ops:hunter2@127.0.0.1:1/path"}, None, "'127.0.0.1:1/path' is not a URL"),
        ({"proxy-url": "socks4://ops:hunter2@127.0.0.1:1"}, None, "cannot use the proxy '127.0.0.1:1'"),
    ],
    ids=ascii,
)
def test_an_entry_that_kubectl_cannot_use_is_named_without_its_secrets(files, kubectl, echo, cluster, user, said):
    files(kubeconfig("a", echo | cluster, user))

    with pytest.raises(InvalidInputError, match=said) as caught:
        Api.connect()

    assert "hunter2" not in str(caught.value)
    assert isinstance(kubectl.seen(), str)


def test_a_context_that_is_named_comes_before_the_current_one(files):
    files(STAGING, PROD)

    assert load("prod", None).context.cluster.server == "https://127.0.0.1:1/prod"


def users(pki):
    certificate, key = (pki / "client.crt").read_text(), (pki / "client.key").read_text()
    on_disk = {"client-certificate": "client.crt", "client-key": "client.key"}
    inline = {"client-certificate-data": data_of(pki / "client.crt"), "client-key-data": data_of(pki / "client.key")}
    oidc = oidc_user(id_token=jwt(9999999999))
    return {
        "tokenFile": {"tokenFile": "token", "token": ""},
        "tokenFile and token": {"tokenFile": "token", "token": "inline"},
        "token and a missing tokenFile": {"tokenFile": "gone", "token": "inline"},
        "token and an empty tokenFile": {"tokenFile": os.devnull, "token": "inline"},
        "no password": {"username": "ops", "password": ""},
        "password": {"username": "öps", "password": "päss"},
        "certificate": on_disk,
        "certificate data": inline,
        "oidc": oidc,
        "oidc and token": oidc | {"token": "inline"},
        "exec": exec_user("./login", args=None, env=[{"name": "OUTPUT", "value": credential(token="plugin")}]),
        "exec with its own PATH": exec_user("echo", credential(token="a"), env=[{"name": "PATH", "value": "/none"}]),
        "exec certificate": exec_user("printf", "%s", credential(clientCertificateData=certificate, clientKeyData=key)),
        "exec and token": exec_user("false") | {"token": "inline"},
        "exec and certificate": exec_user("false") | on_disk,
        "as": on_disk | {"as": "zoë", "as-uid": "7", "as-groups": ["a,b", "c"], "as-user-extra": {"a/b": ["c", "d"]}},
    }


def test_each_kind_of_user_is_who_kubectl_would_be_with_paths_relative_to_its_own_file(files, kubectl, echo, pki):
    first, second = files(None, None)
    (first / "ca").symlink_to(pki / "root.crt")
    for name in ("client.crt", "client.key"):
        (second / name).symlink_to(pki / name)
    (second / "token").write_text("file\n")
    (second / "login").write_text('#!/bin/sh\necho "$OUTPUT"\n')
    (second / "login").chmod(0o700)

    for kind, user in users(pki).items():
        files(kubeconfig("a", echo | {"certificate-authority": "ca"}) | {"users": []}, kubeconfig("a", user=user))

        assert seen() == kubectl.seen(), kind


def test_the_api_server_takes_the_impersonation(files, sandbox):
    config = json.loads(sandbox.control_plane.kubeconfig("admin").read_text())
    config["users"][0]["user"] |= {
        "as": "zoë",
        "as-uid": "7",
        "as-groups": ["a,b", "c"],
        "as-user-extra": {"a/b": ["c"]},
    }
    files(config)

    review = Api.connect().write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, dict)

    groups = ["a,b", "c", "system:authenticated"]
    assert review["status"]["userInfo"] == {"username": "zoë", "uid": "7", "groups": groups, "extra": {"a/b": ["c"]}}


def test_a_parent_folder_is_found_by_name_and_not_through_a_link(files, kubectl, echo, tmp_path, monkeypatch):
    (folder,) = files(kubeconfig("a", echo, {"tokenFile": "../token"}))
    (tmp_path / "home").mkdir()
    (tmp_path / "home/link").symlink_to(folder)
    (tmp_path / "home/token").write_text("beside-the-link")
    (tmp_path / "token").write_text("beside-its-target")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path}/home/link/config")

    assert seen() == kubectl.seen()


def test_a_server_without_a_scheme_is_plain_http_and_gets_no_credentials(files, kubectl, echo, plain_echo):
    files(kubeconfig("a", echo | {"server": plain_echo.removeprefix("http://")}))

    assert seen() == kubectl.seen() == {"url": f"{plain_echo}/version"}


def test_kubernetes_master_stands_in_only_for_a_missing_server(files, kubectl, echo, plain_echo, monkeypatch):
    monkeypatch.setenv("KUBERNETES_MASTER", f"{plain_echo}/master")
    files(None)
    assert seen() == kubectl.seen() == {"url": f"{plain_echo}/master/version"}

    files(kubeconfig("a", echo))
    assert seen()["url"] == kubectl.seen()["url"] == f"{echo['server']}/version"


@pytest.fixture
def pod(files, echo, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("pod")
    (tmp_path / "namespace").write_text("repairs\n")
    (tmp_path / "ca.crt").symlink_to(echo["certificate-authority"])
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", echo["server"].rpartition(":")[2])
    monkeypatch.setattr(client_config, "_SERVICE_ACCOUNT", tmp_path)


@pytest.mark.parametrize(
    "content",
    [None, "", STAGING | {"current-context": ""}, {"current-context": "a", "contexts": [{"name": "a"}]}],
    ids=["missing", "empty", "no current context", "an empty context"],
)
@pytest.mark.usefixtures("pod")
def test_a_pod_uses_its_service_account_if_no_context_names_a_cluster(files, content):
    files(content)

    api = Api.connect()

    assert (api.own_namespace, who(api)) == ("repairs", "Bearer pod")


@pytest.mark.parametrize(("content", "context"), [(STAGING | {"clusters": []}, None), (None, "a"), (STAGING, "a")])
@pytest.mark.usefixtures("pod")
def test_a_pod_does_not_take_its_own_cluster_for_one_that_is_missing(files, content, context):
    files(content)

    with pytest.raises(InvalidInputError, match=r"has no c|there is no kubeconfig"):
        Api.connect(context)


@pytest.mark.parametrize("login", ["", "ops:p%40ss@"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_proxy_is_asked_what_kubectl_asks_it(files, kubectl, echo, pki, scheme, login):
    with proxy_server(echo["server"], pki if scheme == "https" else None) as proxy:
        url = f"{scheme}://{login}{urlsplit(proxy.url).netloc}"
        files(kubeconfig("a", echo | {"server": "https://api.example:6443", "proxy-url": url}))

        assert seen() == kubectl.seen()

    ours, theirs = proxy.asked
    assert ours == theirs


@pytest.mark.parametrize(
    ("server", "variables", "proxy"),
    [
        ("https://api.example", {"HTTPS_PROXY": "http://upper", "https_proxy": "http://lower"}, "http://upper"),
        ("https://api.example", {"https_proxy": "bare:3128"}, "http://bare:3128"),
        ("https://api.example", {"HTTP_PROXY": "http://a", "ALL_PROXY": "http://a"}, None),
        ("http://api.example", {"HTTP_PROXY": "http://a", "HTTPS_PROXY": "http://b"}, "http://a"),
        *((f"https://{host}", {"HTTPS_PROXY": "http://a"}, None) for host in ("localhost", "127.0.0.2", "[::1]")),
    ],
)
def test_the_environments_proxy_is_chosen_as_in_go(files, monkeypatch, server, variables, proxy):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert proxy_url(urlsplit(server), "") == (proxy and urlsplit(proxy))


NO_PROXY = [
    *(("api.example", rule, True) for rule in ("*", "example", ".example", "*.example", "a, API.example:443")),
    *(("api.example", rule, False) for rule in ("", ".api.example", "pi.example", "api.example:6443", "0.0.0.0/0")),
    *(("192.0.2.1:6443", rule, True) for rule in ("192.0.2.1", "192.0.2.1:6443", "192.0.2.7/24")),
    *(("192.0.2.1:6443", rule, False) for rule in ("2.1", ".1", "192.0.2.1:443", "192.0.3.0/24", "::/0")),
    *(("[2001:db8::1]", rule, True) for rule in ("2001:db8:0::1", "[2001:db8::1]:443", "2001:db8::/32")),
]


@pytest.mark.parametrize(("host", "rule", "direct"), NO_PROXY)
def test_no_proxy_is_read_as_in_go(files, monkeypatch, host, rule, direct):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy")
    monkeypatch.setenv("NO_PROXY", rule)

    assert (proxy_url(urlsplit(f"https://{host}"), "") is None) == direct
