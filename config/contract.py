"""The keys and values through which nodemend and the platform talk."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from nodemend._values.names import label_template
from nodemend.config.fields import LabelKey, Section, Text

_OWN_KEY = re.compile(r"nodemend\.io/(state|stage|run|memory|faults|intent|hold|gate-.*)")


_Template = Annotated[Text, AfterValidator(label_template)]


class SignalLabel(Section):
    key: LabelKey
    value: _Template = Field("requested", description="The label's value; {reason} stands for the run's reason.")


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
    completion: Literal["boot_id", "label_removed"] = Field(
        "boot_id", description="A reboot is done at a new boot ID, or once the platform has also removed the label."
    )

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        annotations = {self.annotations.signal, self.annotations.ack, self.annotations.error}
        if taken := list(filter(_OWN_KEY.fullmatch, {*annotations, self.reboot.key, self.terminate.key})):
            raise ValueError(f"{min(taken)} is one of nodemend's own keys; choose another")
        if len(annotations) < 3:
            raise ValueError("the signal, ack and error annotations need three different keys")
        values = {self.reboot.value, self.terminate.value}
        if self.reboot.key == self.terminate.key and (len(values) == 1 or "{reason}" in values):
            raise ValueError("the platform could not tell reboot from terminate; give them different keys or values")
        return self
