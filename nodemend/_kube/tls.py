"""TLS that verifies the chain and the host name, and accepts the certificates that kubectl accepts.

Python would refuse a CA without key identifiers or keyUsage (from 3.13 on; older EKS and GKE clusters have one), a CA
that is not a root (before 3.13), and a 1024-bit RSA key.
"""

import os
import re
import ssl
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from urllib3.util import create_urllib3_context

from nodemend._kube.kubeconfig import ClusterEntry, KubeconfigError, file_or_data
from nodemend._kube.login.credential import KeyPair

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_CIPHERS = "@SECLEVEL=1:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:DHE+AES:!aNULL:!eNULL:!aDSS:!AESCCM"


class Tls:
    def __init__(self, cluster: ClusterEntry, key_pair: KeyPair | None) -> None:
        self._cluster, self._key_pair = cluster, key_pair
        self.only: str | None = None  # one CA of the bundle, to be trusted in place of them all

    def context(self) -> ssl.SSLContext:
        """Each connection gets a new one, so a CA file that was replaced takes effect without a restart."""
        required = ssl.CERT_REQUIRED
        if self._cluster.insecure_skip_tls_verify:
            required = ssl.CERT_NONE
        context = create_urllib3_context(cert_reqs=required, ciphers=_CIPHERS)
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VERIFY_X509_TRUSTED_FIRST
        if required:
            self._trust(context)
        if self._key_pair:
            _present(context, self._key_pair)
        return context

    def other_choices(self) -> list[str | None]:
        """The values of `only` that are worth a try when the server's chain does not verify.

        While a CA is rotated, the bundle has two of one name. Without key identifiers OpenSSL tries just one of them.
        """
        subjects = {certificate: _subject(certificate) for certificate in _certificates(self._bundle())}
        counts = Counter(subjects.values())
        namesakes = [certificate for certificate, subject in subjects.items() if subject and counts[subject] > 1]
        if not namesakes:
            return []
        return [*namesakes, None]

    def _bundle(self) -> bytes:
        cluster = self._cluster
        return file_or_data("certificate-authority", cluster.certificate_authority, cluster.certificate_authority_data)

    def _trust(self, context: ssl.SSLContext) -> None:
        if not (bundle := self._bundle()):
            context.load_default_certs()
            return
        certificates = _certificates(bundle)
        if (only := self.only) and only in certificates:
            certificates = [only]
        for certificate in certificates:
            with suppress(ssl.SSLError):  # Go skips what it cannot parse
                context.load_verify_locations(cadata=certificate)
        if not context.cert_store_stats()["x509"]:
            raise KubeconfigError("the certificate-authority holds no PEM certificate")


def _certificates(bundle: bytes) -> list[str]:
    return [block.decode() for block in _CERTIFICATE.findall(bundle)]


def _subject(certificate: str) -> tuple[object, ...]:
    """Empty for what is not a CA."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLError):
        context.load_verify_locations(cadata=certificate)
    return tuple(authority["subject"] for authority in context.get_ca_certs())


def _present(context: ssl.SSLContext, key_pair: KeyPair) -> None:
    try:
        with _as_file(key_pair.certificate) as certificate, _as_file(key_pair.key) as key:
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask for one, and wait
    except OSError:
        raise KubeconfigError("the client certificate needs its own key, both as PEM without a password") from None


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """OpenSSL takes a key only from a file. A pipe leaves it on no disk, and no cleaner of /tmp can remove it."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb", buffering=0) as pipe:
            os.set_blocking(writer, False)  # more than the pipe holds is cut short, and then refused
            pipe.write(data)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
