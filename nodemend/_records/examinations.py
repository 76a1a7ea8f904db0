"""What a worker tells `doctor` of the providers and their machines. It has no version: fields may only be added."""

from msgspec import Struct


class Observation(Struct, frozen=True):
    topic: str  # the kind of a problem, or `power`, `method` or `unverified`
    level: str  # warning or error
    text: str


class Examined(Struct, frozen=True):
    """One provider, about one node."""

    provider: str
    node: str
    power: str = ""  # empty if the machine was not reached, or is another
    methods: tuple[str, ...] = ()
    observations: tuple[Observation, ...] = ()


class Progress(Struct, frozen=True):
    total: int = 0
    examined: tuple[Examined, ...] = ()  # since the last
    finished: bool = False
    error: str = ""
