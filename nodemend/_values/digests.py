"""Short ids that follow from what they stand for. They are stored, so this must never change."""

import hashlib


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:12]
