"""Hashes of files and of JSON documents, by which damage is noticed."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple


class Checksum(NamedTuple):
    """A file's size in bytes, and the SHA-256 of its content in hexadecimal."""

    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Checksum":
        """Read a file and return its checksum."""
        with path.open("rb") as file:
            return cls(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())

    @classmethod
    def of_bytes(cls, content: bytes) -> "Checksum":
        """Return the checksum of a file with this content."""
        return cls(len(content), hashlib.sha256(content).hexdigest())


def json_digest(document: object) -> str:
    """Return the SHA-256 of a document's compact JSON with sorted keys. A dataclass counts as a dict of its fields."""
    text = json.dumps(document, default=vars, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def dump_checked(document: dict[str, Any]) -> bytes:
    """Return a document as JSON, with the hash of its content added under `sha256`."""
    return json.dumps(document | {"sha256": json_digest(document)}, default=vars).encode()


def without_checksum(document: dict[str, Any]) -> dict[str, Any]:
    """Check a document that `dump_checked` wrote, and return it without its hash.

    Raises:
        ValueError: If the content does not match the hash.
    """
    content = {name: value for name, value in document.items() if name != "sha256"}
    if json_digest(content) != document.get("sha256"):
        raise ValueError("it fails its checksum")
    return content
