"""The certificates that kubectl accepts are accepted, and no others."""

import base64
import tempfile

import pytest

from nodemend._kube.api import Api, ApiError
from tests.kube.kubeconfigs import data_of, kubeconfig, seen, who
from tests.kube.servers import echo_server

BROKEN = "# Zertifikat für a\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.fixture
def trusting(files, pki):
    """The bundle has CRLF, a comment and a broken block, all of which Go lets pass."""

    def write(server, authorities, name):
        bundle = BROKEN + "".join((pki / f"{one}.crt").read_text() for one in authorities.split())
        data = base64.encodebytes(bundle.replace("\n", "\r\n").encode()).decode()
        files(kubeconfig("a", {"server": server.url, "certificate-authority-data": data, "tls-server-name": name}))

    return write


@pytest.mark.parametrize(
    ("certificate", "authorities", "name"),
    [
        ("server", "root", ""),
        ("server", "root", "api.example"),
        ("server", "intermediate", ""),
        ("server", "unrelated root", ""),
        ("server", "namesake root", ""),
        ("server", "root namesake", ""),
        ("self-signed", "self-signed", ""),
        ("under-short", "short", ""),
    ],
)
def test_a_ca_that_kubectl_accepts_is_accepted(trusting, kubectl, pki, certificate, authorities, name):
    with echo_server(pki, certificate) as server:
        trusting(server, authorities, name)

        assert seen() == kubectl.seen()


@pytest.mark.parametrize(
    ("certificate", "authorities", "name"),
    [
        ("server", "unrelated", ""),
        ("server", "namesake", ""),
        ("server", "intermediate", "other.example"),
        ("server", "namesake root", "other.example"),
        ("self-signed", "namesake root", ""),
        ("under-no-ca", "self-signed", ""),
        ("by-sha1", "root", ""),
        ("for-clients", "root", ""),
        ("nameless", "root", "api.example"),
    ],
)
def test_the_chain_and_the_name_are_still_verified(trusting, kubectl, pki, certificate, authorities, name):
    with echo_server(pki, certificate) as server:
        trusting(server, authorities, name)

        with pytest.raises(ApiError, match="certificate verify failed"):
            seen()
        assert "x509" in kubectl.seen()


def test_the_ca_is_the_systems_only_if_the_kubeconfig_has_none(files, echo, pki, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", f"{pki}/root.crt")
    files(kubeconfig("a", {"server": echo["server"]}))
    assert who() == "Bearer a"

    files(kubeconfig("a", echo | {"certificate-authority": f"{pki}/unrelated.crt"}))
    with pytest.raises(ApiError, match="certificate verify failed"):
        who()


def test_a_ca_file_that_is_replaced_needs_no_restart(files, echo, pki):
    (folder,) = files(kubeconfig("a", echo | {"certificate-authority": "ca"}))
    (folder / "ca").write_text((pki / "unrelated.crt").read_text())
    api = Api.connect()
    with pytest.raises(ApiError, match="certificate verify failed"):
        who(api)
    (folder / "ca").unlink()
    with pytest.raises(ApiError, match="cannot read the certificate-authority"):
        who(api)

    (folder / "ca").write_text((pki / "root.crt").read_text())

    assert who(api) == "Bearer a"


def test_inline_certificates_need_no_temporary_file(files, echo, pki, monkeypatch):
    cluster = {"server": echo["server"], "certificate-authority-data": data_of(pki / "root.crt")}
    user = {"client-certificate-data": data_of(pki / "client.crt"), "client-key-data": data_of(pki / "client.key")}
    files(kubeconfig("a", cluster, user))
    monkeypatch.setattr(tempfile, "tempdir", "/no/such/folder")

    assert seen()["certificate"] == "client"
