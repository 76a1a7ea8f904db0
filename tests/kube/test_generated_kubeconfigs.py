"""For generated lists of kubeconfigs, a server sees the same of nodemend as of kubectl.

KUBECONFIG_EXAMPLES=5000 runs more of them.
"""

import json
import os
import re

import pytest
import yaml
from hypothesis import HealthCheck, Phase, event, given, settings
from hypothesis import strategies as st

from nodemend import NodemendError
from nodemend._kube.api import Api
from tests.kube.kubeconfigs import credential, data_of, exec_user, jwt, oidc_user, seen
from tests.kube.servers import echo_server

EXAMPLES = int(os.environ.get("KUBECONFIG_EXAMPLES", 30))
FILES = 3

# kubectl refuses these, though it is plain who is meant. Earlier releases took them, so nodemend does too.
TOLERATED = re.compile(
    "both specified|more than one authentication method|root certificates file with the insecure flag"
    "|Please enter Username|authProvider cannot be provided in combination"
    "|unable to read client-key|may be set, but not both"
)

FORMATS = [
    lambda config: yaml.safe_dump(config).encode(),
    lambda config: yaml.safe_dump(config, default_flow_style=True, allow_unicode=True).encode(),
    lambda config: yaml.safe_dump(config).replace("\n", "\r\n").encode("utf-8-sig"),
    lambda config: yaml.safe_dump(config).encode("utf-16"),
    lambda config: yaml.safe_dump(config, width=99999).replace("server: ", "server:\t").encode(),
    lambda config: yaml.safe_dump_all([config, {"current-context": "b"}], explicit_start=True).encode(),
    lambda config: json.dumps(config).encode(),
    lambda config: json.dumps(config, indent="\t", ensure_ascii=False).encode(),
]


def mostly(usual, *rare):
    return st.sampled_from([usual] * 3 * len(rare) + list(rare))


def joined(*parts):
    return st.tuples(*parts).map(lambda drawn: {key: value for part in drawn for key, value in part.items()})


def clusters(pki, urls, plain):
    paths = ["/", "/k8s/clusters/c-1", "/k8s//a/../b/", "/a?b=c#d", "/é/%20", "/a:b@c"]
    servers = st.tuples(st.sampled_from(urls), mostly("", *paths)).map("".join)
    odd = [plain, plain.removeprefix("http://"), urls[0].upper(), urls[0].replace("//", "//url:p%40ss@"), "", None]
    authorities = [
        {"certificate-authority": "ca"},
        {"certificate-authority": "../0/ca", "certificate-authority-data": ""},
        {"certificate-authority-data": data_of(pki / "root.crt")},
        {"certificate-authority": f"{pki}/intermediate.crt", "insecure-skip-tls-verify": False},
        {"insecure-skip-tls-verify": True},
    ]
    return joined(
        st.one_of(servers, mostly(urls[1], *odd)).map(lambda server: {"server": server}),
        st.sampled_from([*authorities * 3, {"certificate-authority": f"{pki}/unrelated.crt"}]),
        mostly({}, *({"tls-server-name": name} for name in ("api.example", "127.0.0.1", "", "other.example"))),
        mostly({}, {"proxy-url": ""}, {"Server": urls[1]}, {"disable-compression": True}, {"extensions": None}),
    )


def users(pki):
    key_pair = {
        "clientCertificateData": (pki / "client.crt").read_text(),
        "clientKeyData": (pki / "client.key").read_text(),
    }
    methods = [
        *({"token": token} for token in ("one", "two", "=", "10:30", "", None)),
        *({"tokenFile": name} for name in ("token", "../1/token", "empty", "gone")),
        {"username": "öps", "password": "pä:ss"},
        {"username": "ops"},
        {"password": "alone"},
        {"client-certificate": "client.crt", "client-key": "client.key"},
        {"client-certificate-data": data_of(pki / "client.crt"), "client-key-data": data_of(pki / "client.key")},
        {"client-key": "client.key"},
        oidc_user(id_token=jwt(9999999999)),
        exec_user("./login"),
        exec_user("printenv", "OUTPUT", env=[{"name": "OUTPUT", "value": credential(token="env")}]),
        exec_user("printf", "%s", credential(**key_pair)),
        exec_user("printf", "%s", credential(token="both", **key_pair)),
        exec_user("printf", "%s", yaml.safe_dump(json.loads(credential(token="yaml", expirationTimestamp=None)))),
    ]
    impersonations = [
        {"as": "system:serviceaccount:a:b"},
        {"as": "zoë", "as-uid": "7", "as-groups": ["a,b", "system:masters", "a,b"]},
        {"as": "a", "as-user-extra": {"example.com/scopes": ["view", "edit"], "50% é": ["é"], "none": []}},
        {"as": "", "as-groups": []},
        {"as-groups": ["alone"]},
    ]
    method = st.sampled_from(methods)
    return joined(method, st.one_of(st.just({}), method), st.one_of(st.just({}), mostly({}, *impersonations)))


@st.composite
def configs(draw, cluster, user, whole):
    """A `whole` one defines every name, so that most lists lead somewhere."""
    name = mostly("a", "b", "b", "b", "", "gone")
    context = st.fixed_dictionaries({"cluster": name, "user": name}, optional={"namespace": st.just("other")})
    config = draw(mostly({"apiVersion": "v1", "kind": "Config"}, {}, {"preferences": {}, "unknown": 1}))
    config = config | draw(
        st.sampled_from([{"current-context": name} for name in ("a", "b", "a", "b", "", None)] + [{}])
    )
    for kind, entry in (("cluster", cluster), ("user", user), ("context", context)):
        names = ["a", "b"] if whole else draw(st.lists(st.sampled_from(["a", "b", ""]), unique=True))
        config[f"{kind}s"] = [{"name": name, kind: draw(entry)} for name in names] or None
    return config


@pytest.fixture
def strategy(files, pki, echo, plain_echo):
    for number, folder in enumerate(files(*[None] * FILES)):
        client = ("client", "other-client")[number % 2]
        (folder / "ca").symlink_to(pki / "root.crt")
        (folder / "client.crt").symlink_to(pki / f"{client}.crt")
        (folder / "client.key").symlink_to(pki / f"{client}.key")
        (folder / "token").write_text(f" file-{number}\r\n")
        (folder / "empty").touch()
        (folder / "login").write_text(f"#!/bin/sh\necho '{credential(token=f'plugin-{number}')}'\n")
        (folder / "login").chmod(0o700)
    with echo_server(pki) as other:
        cluster, user = clusters(pki, [echo["server"], other.url], plain_echo), users(pki)
        yield lambda whole: st.builds(
            lambda save, config: save(config), st.sampled_from(FORMATS), configs(cluster, user, whole)
        )


@settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate, Phase.shrink])
@given(st.data())
def test_the_server_sees_the_same_cluster_and_user(files, kubectl, strategy, plain_echo, monkeypatch, data):
    monkeypatch.setenv("KUBERNETES_MASTER", plain_echo.removeprefix("http://"))
    file = st.one_of(strategy(whole=False), strategy(whole=True), st.sampled_from([None, b"", b"# nothing\n"]))
    folders = files(*data.draw(st.tuples(*[file] * (FILES - 1), strategy(whole=True))))
    paths = [f"{folder}/config" for folder in folders]
    listed = data.draw(st.lists(st.sampled_from([*paths, "", os.path.relpath(paths[0])]), max_size=4))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([*listed, paths[-1]]))
    context = data.draw(mostly(None, "a", "b"))

    theirs = kubectl.seen(f"--context={context or ''}")
    try:
        ours = seen(Api.connect(context))
    except NodemendError as error:
        ours = str(error)

    event(f"kubectl connects: {isinstance(theirs, dict)}; nodemend: {isinstance(ours, dict)}")
    if isinstance(theirs, str):
        assert isinstance(ours, str) or TOLERATED.search(theirs), theirs
    elif theirs["url"].startswith("http://") and f"server:{plain_echo}" in kubectl_server(kubectl, context):
        # A server that is written with http:// gets the credentials, which kubectl keeps from it.
        assert isinstance(ours, str) or ours | {"authorization": None} == theirs | {"authorization": None}
    else:
        assert ours == theirs


def kubectl_server(kubectl, context):
    template = "--output=jsonpath=server:{.clusters[0].cluster.server}"
    return kubectl.run("config", "view", "--minify", f"--context={context or ''}", template).stdout
