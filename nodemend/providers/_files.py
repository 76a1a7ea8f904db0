"""The files that a provider's settings name. They are read at each use, so that they can rotate."""

from pathlib import Path

from nodemend.providers._errors import SetupError

_SECRET_BYTES = 65_536

CA_BYTES = 4 << 20


def read_bytes(path: Path, what: str, most: int) -> bytes:
    """`what` is the key that names the file."""
    try:
        with path.open("rb") as stream:
            data = stream.read(most + 1)
    except OSError as error:
        raise SetupError(f"cannot read {what} {path}: {error.strerror}") from None
    if len(data) > most:
        raise SetupError(f"{what} {path} is larger than {most:,} bytes")
    return data


def read_secret(path: Path, what: str) -> str:
    """One line, without the byte order mark and the line ends that editors add. An error never quotes it."""
    try:
        secret = read_bytes(path, what, _SECRET_BYTES).decode("utf-8-sig").strip("\r\n")
    except UnicodeDecodeError:
        raise SetupError(f"{what} {path} is not UTF-8 text; save it as that") from None
    if not secret:
        raise SetupError(f"{what} {path} is empty")
    if not secret.isprintable():
        raise SetupError(f"{what} {path} has several lines, or control characters; it must hold the secret alone")
    return secret
