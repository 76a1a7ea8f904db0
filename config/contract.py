"""The keys and values through which nodemend and the platform talk."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from nodemend._records.keys import FENCED, GATE_PREFIX, HOLD, OPT_OUTS, RECORDS, STAGE_LABEL, STATE_LABEL
from nodemend._values.names import label_template
from nodemend.config import schema
from nodemend.config.fields import AnyCase, LabelKey, Text
from nodemend.config.sections import Check, Section, unless_bad

_OWN_KEYS = (*RECORDS, FENCED, OPT_OUTS, HOLD, STATE_LABEL, STAGE_LABEL)
_Template = Annotated[Text, AfterValidator(label_template), schema.LABEL_TEMPLATE]


class SignalLabel(Section):
    key: LabelKey
    value: _Template = Field("requested", description="The label's value. `{reason}` stands for the run's reason.")


class RebootLabel(SignalLabel):
    key: LabelKey = Field("nodemend.io/reboot", description="The label that asks for a reboot.")


class TerminateLabel(SignalLabel):
    key: LabelKey = Field("nodemend.io/terminate", description="The label that asks for a termination.")


class Annotations(Section):
    signal: LabelKey = Field("nodemend.io/signal", description="Where nodemend describes the signal.")
    ack: LabelKey = Field("nodemend.io/ack", description="Where the platform acknowledges it.")
    error: LabelKey = Field("nodemend.io/error", description="Where the platform reports a failure.")


class Contract(Section):
    reboot: RebootLabel = RebootLabel()
    terminate: TerminateLabel = TerminateLabel()
    annotations: Annotations = Annotations()
    completion: AnyCase[Literal["boot_id", "label_removed"]] = Field(
        "boot_id", description="A reboot is done at a new boot ID, or once the platform has also removed the label."
    )

    def checks(self) -> list[Check]:
        return [self._not_our_own, self._three_annotations, self._two_signals]

    def _not_our_own(self) -> Iterator[str]:
        keys: list[str] = []
        with unless_bad():
            keys += vars(self.annotations).values()
        with unless_bad():
            keys.append(self.reboot.key)
        with unless_bad():
            keys.append(self.terminate.key)
        for key in sorted({key for key in keys if key in _OWN_KEYS or key.startswith(GATE_PREFIX)}):
            yield f"{key} is one of nodemend's own keys; choose another"

    def _three_annotations(self) -> Iterator[str]:
        if len({self.annotations.signal, self.annotations.ack, self.annotations.error}) < 3:
            yield "the signal, ack and error annotations need three different keys"

    def _two_signals(self) -> Iterator[str]:
        values = {self.reboot.value, self.terminate.value}
        if self.reboot.key == self.terminate.key and (len(values) == 1 or "{reason}" in values):
            yield "the platform could not tell reboot from terminate; give them different keys or values"
