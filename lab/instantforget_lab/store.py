"""Results on disk. A file is named after all that it depends on, and is there whole or not at all."""

import hashlib
import json
from pathlib import Path

from instantforget.atomic import write_text
from instantforget_audit.measures import Json


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:10]


def write_json(path: Path, document: Json) -> None:
    write_text(path, json.dumps(document, indent=1, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Json | None:
    try:
        document: Json = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    return document
