"""Short names for things that must be told apart."""

import hashlib
import json


def fingerprint(*parts: object) -> str:
    """Sixteen hex digits that depend on every part. The parts are plain JSON data."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
