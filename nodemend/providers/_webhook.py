"""An HTTP service of the operator's own. docs/reference/providers/webhook.md is the contract."""

import json
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, get_args

from pydantic import AfterValidator, Field

from nodemend._errors import UnavailableError
from nodemend._text import colon, rfc3339
from nodemend._values.actions import METHODS, Method, Power
from nodemend.config.sections import Check
from nodemend.config.urls import is_http_url
from nodemend.providers import _http, _signing
from nodemend.providers._addresses import Template, fill
from nodemend.providers._errors import LoginError, NoAddressError, NotNowError, ProviderError
from nodemend.providers._machine_provider import Call, MachineProvider, MachineStatus, NodeInfo, ProviderSettings

_POWERS: dict[str, Power] = {power: power for power in get_args(Power)}
_MOVED = (301, 307, 308)  # unlike 302 and 303, these cannot mean "done, see there"
_UNSURE = (408, 409)  # a proxy's timeout, and "a request with this key is under way"


def _url(template: str) -> str:
    """No message quotes it, since it may hold a password."""
    example = fill(template, "node")
    if "@" in example.partition("://")[2].partition("/")[0]:
        raise ValueError("must not hold a user or a password; requests are signed with secret_file")
    if not is_http_url(example) or "#" in example:
        raise ValueError("must be a URL such as https://power.example.com/nodemend")
    return template


_Url = Annotated[Template, AfterValidator(_url)]


class WebhookSettings(ProviderSettings):
    url: _Url = Field(description="Where each effect is posted. It may hold `{name}` and `{short_name}`.")
    secret_file: Path = Field(description="A file with the secret that signs each request.")
    status_url: _Url | None = Field(
        None, description="Gives a machine's power. It must hold `{name}` or `{short_name}`."
    )
    ca_file: Path | None = Field(None, description="The authorities to trust, in place of the system's.")
    insecure: bool = Field(False, description="Accept any certificate.")

    def checks(self) -> list[Check]:
        return [self._status_names_a_node, self._one_kind_of_trust]

    def _status_names_a_node(self) -> Iterator[str]:
        if self.status_url and "{" not in self.status_url:
            yield "status_url needs {name} or {short_name}, or every node would have the same status"

    def _one_kind_of_trust(self) -> Iterator[str]:
        if self.ca_file and self.insecure:
            yield "ca_file has no effect with insecure; remove one of them"


class WebhookProvider(MachineProvider[WebhookSettings]):
    Settings = WebhookSettings

    @classmethod
    def methods(cls, settings: WebhookSettings) -> Collection[Method]:
        if settings.status_url:
            return METHODS
        return ("restart", "terminate")

    def check_files(self) -> None:
        _signing.read_key(self.settings.secret_file)
        _http.tls_context(self.settings.ca_file, insecure=self.settings.insecure)

    def shared_address(self, name: str) -> str | None:
        for template in (self.settings.status_url or "", self.settings.url):
            if "{short_name}" in template and "{name}" not in template:
                return fill(template, name)
        return None

    def status(self, node: NodeInfo) -> MachineStatus:
        if not self.settings.status_url:
            self.check_files()
            return MachineStatus()
        url = fill(self.settings.status_url, node.name)
        answer = self._request("GET", url, f"status-{uuid.uuid4().hex}", b"", self.settings.call_timeout)
        return _status(answer, node)

    def restart(self, call: Call) -> None:
        self._post("restart", call, f"{call.id}-restart")

    def power_off(self, call: Call) -> None:
        self._post("power_off", call, f"{call.id}-power_off")

    def power_on(self, call: Call) -> None:
        """The engine repeats it only while the machine is still off, so no service may drop it as a duplicate."""
        self._post("power_on", call, f"{call.id}-power_on-{uuid.uuid4().hex[:12]}")

    def terminate(self, call: Call) -> None:
        self._post("terminate", call, f"{call.id}-terminate")

    def _post(self, effect: str, call: Call, key: str) -> None:
        deadline = None if effect == "power_on" else rfc3339(call.deadline.timestamp())
        data = {
            "node": call.node.name,
            "node_uid": call.node.uid,
            "signal_id": call.id,
            "deadline": deadline,
            "reason": call.reason,
            "params": dict(call.params),
        }
        body = json.dumps({"type": f"machine.{effect}", "data": data}, separators=(",", ":")).encode()
        self._request("POST", fill(self.settings.url, call.node.name), key, body, call.timeout)

    def _request(self, method: str, url: str, request_id: str, body: bytes, seconds: float) -> bytes:
        headers, secrets = _signing.sign(self.settings.secret_file, request_id, body)
        if body:
            headers |= {"Content-Type": "application/json", "Idempotency-Key": request_id}
        tls = _http.tls_context(self.settings.ca_file, insecure=self.settings.insecure)
        with _http.Session(seconds, tls) as session:
            reply = session.request(method, url, headers, body or None)
        if not 200 <= reply.status < 300:
            raise _failure(method, reply, _http.quoted(reply.body.decode(errors="replace"), secrets))
        return reply.body


def _failure(method: str, reply: _http.Reply, words: str) -> Exception:
    code = reply.status
    answered = colon(f"it answered {code}", words)
    if code in (401, 403):
        return LoginError(f"{answered}; check that it has the secret of secret_file, and that the clocks agree")
    if code == 404:
        return NoAddressError(f"{answered}; it does not know this node, or the URL is wrong")
    if code == 429 or (code == 503 and "Retry-After" in reply.headers):  # a proxy's bare 503 can follow the request
        return NotNowError(answered)
    if code in _MOVED or (method == "GET" and 300 <= code < 400):
        return ProviderError(f"it answered {code}, and no redirect is followed; put the final URL in the settings")
    if 400 <= code < 500 and code not in _UNSURE:
        return ProviderError(answered)
    return UnavailableError(answered)


def _status(body: bytes, node: NodeInfo) -> MachineStatus:
    try:
        answer = json.loads(body)
    except (ValueError, RecursionError):
        answer = None
    if not isinstance(answer, dict):
        raise ProviderError('the answer of status_url is not a JSON object such as {"power": "on"}')
    power, system_uuid = _POWERS.get(str(answer.get("power")).strip().lower()), answer.get("uuid") or ""
    if power is None:
        raise ProviderError(f"in the answer of status_url, power must be one of {', '.join(_POWERS)}")
    try:
        system_uuid = system_uuid and str(uuid.UUID(str(system_uuid).strip()))
    except ValueError:
        raise ProviderError("in the answer of status_url, uuid is not a UUID; leave it out if there is none") from None
    return MachineStatus(power=power, machine=node.name, uuid=system_uuid)
