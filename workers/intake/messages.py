"""NVSentinel's protobuf messages, as the JSON values that the parser takes."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from google.protobuf import descriptor_pb2, json_format, message_factory
from google.protobuf.message import DecodeError

from nodemend._errors import InvalidInputError
from nodemend._intake.documents import require_size
from nodemend._intake.events import METADATA_ENTRIES, require_batch_size

_COMPILED = files(__package__).joinpath("health_events.binpb").read_bytes()
_TYPES: dict[str, Any] = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(_COMPILED).file)
_MOST_ITEMS = METADATA_ENTRIES + 1  # past every limit on a repeated field, so that the parser names the limit


def events(message: bytes) -> Iterator[dict[str, Any]]:
    """One at a time: two bytes on the wire can be a whole event or entity, which takes hundreds once decoded."""
    require_size(len(message))
    try:
        encoded = _TYPES["datamodels.BatchOutline"].FromString(message).events
        require_batch_size(len(encoded))
        for event in encoded:
            yield json_format.MessageToDict(_TYPES["datamodels.HealthEvent"].FromString(_shortened(event)))
    except InvalidInputError:
        raise
    except (DecodeError, json_format.Error, ValueError) as error:
        raise InvalidInputError(f"not a valid HealthEvents message: {error}") from None


def _shortened(event: bytes) -> bytes:
    if len(event) <= 2 * _MOST_ITEMS:
        return event
    outline = _TYPES["datamodels.EventOutline"].FromString(event)
    for _, items in outline.ListFields():
        del items[_MOST_ITEMS:]
    return bytes(outline.SerializeToString())  # with the fields that the outline does not know
