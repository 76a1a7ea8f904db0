"""The ids that Redis gives a stream's entries."""


def position(entry_id: str) -> tuple[int, int]:
    """What orders two ids. An empty one comes before all."""
    millisecond, _, order = entry_id.partition("-")
    return int(millisecond or 0), int(order or 0)
