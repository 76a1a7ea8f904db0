"""Logs in by the method that kubectl would choose, since a user may list several, each for another person.

The Authorization header comes from the first of these: a login in the server's URL, `tokenFile`, `token`, `username`,
`auth-provider`, `exec`. A client certificate is sent beside it, and keeps an exec plugin from being run.
"""

import time
from dataclasses import replace
from pathlib import Path

from urllib3.util import make_headers

from nodemend._kube.kubeconfig import Context, KubeconfigError, UserEntry, file_or_data
from nodemend._kube.login import gcp
from nodemend._kube.login.credential import Credential, KeyPair
from nodemend._kube.login.exec_plugin import ExecPlugin
from nodemend._kube.login.oidc import Oidc
from nodemend._kube.urls import login_in, server_url

_FILE_SECONDS = 60  # between readings of a token or a certificate, which may be rotated on disk


def log_in(context: Context, oidc: Oidc) -> Credential:
    server, credential = context.cluster.server, Credential()
    if "://" in server:  # without a scheme it is plain HTTP, to which kubectl shows no credentials
        credential = _of_user(context, oidc)
    if login := login_in(server_url(server)):
        return replace(credential, authorization=_basic(login))
    return credential


def _of_user(context: Context, oidc: Oidc) -> Credential:
    user, key_pair = context.user, _key_pair(context.user)
    if user.token or user.token_file:
        credential = Credential(f"Bearer {_token(user)}")
    elif user.username:
        credential = Credential(_basic(f"{user.username}:{user.password}"))
    elif user.auth_provider and user.auth_provider.name == "oidc":
        credential = oidc.log_in(user.auth_provider, context.user_file)
    elif user.auth_provider and user.auth_provider.name == "gcp":
        credential = gcp.log_in(user.auth_provider)
    elif user.auth_provider:
        raise KubeconfigError(f"there is no auth-provider {user.auth_provider.name!r}; use an exec plugin")
    elif user.exec and not key_pair:
        return ExecPlugin(user.exec, context.cluster).run()
    else:
        credential = Credential()
    if user.token_file or user.client_certificate:
        credential = replace(credential, renew_at=min(credential.renew_at, time.time() + _FILE_SECONDS))
    return replace(credential, key_pair=key_pair)


def _token(user: UserEntry) -> str:
    if not user.token_file:
        return user.token
    try:
        token, why = Path(user.token_file).read_text(errors="replace").strip(), "it is empty"
    except OSError as error:
        token, why = "", str(error.strerror)
    if not (token or user.token):
        raise KubeconfigError(f"cannot read a token from {user.token_file}: {why}")
    return token or user.token


def _key_pair(user: UserEntry) -> KeyPair | None:
    if not (user.client_certificate or user.client_certificate_data):
        return None
    certificate = file_or_data("client-certificate", user.client_certificate, user.client_certificate_data)
    key = file_or_data("client-key", user.client_key, user.client_key_data)
    return KeyPair(certificate, key or certificate)


def _basic(login: str) -> str:
    return make_headers(basic_auth=login, basic_auth_encoding="utf-8")["authorization"]
