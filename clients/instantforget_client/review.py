"""Fetches a server's quarantine for review."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from instantforget_client._clients import Client
from instantforget_client._errors import ClientError, RequestRefused
from instantforget_client._types import FlaggedInput

SCORES_FILE = "scores.jsonl"
SUFFIXES = {
    b"\xff\xd8": ".jpg",
    b"\x89P": ".png",
    b"RI": ".webp",
    b"BM": ".bmp",
    b"II": ".tif",
    b"MM": ".tif",
    b"GI": ".gif",
    b"\x93N": ".npy",
}
FOLDER_NAME = re.compile(r"[^\W_][\w ,'()+.-]{0,100}")


def all_quarantined(client: Client, *, stream: str | None = None) -> Iterator[FlaggedInput]:
    after = 0
    while page := client.quarantined(after=after, stream=stream):
        yield from page
        after = page[-1].number


def export_quarantine(
    client: Client, folder: Path, *, stream: str | None = None, model: str | None = None
) -> int:
    """Writes one model's flagged inputs as class folders, and their scores. Returns how many.

    Nobody knows their true classes yet, so each is filed under the answer that it was given.
    """
    served = {each.name: each for each in client.models()}
    model = model or next(iter(served))
    if model not in served:
        raise ClientError(f"no such model; the server has {', '.join(served)}")
    if folder.exists() and any(folder.iterdir()):
        raise ClientError(f"{folder} is not empty; an export would mix with what is there")
    names = served[model].class_names
    # Names come from the bundle. Unless all make distinct, harmless folders, indices stand in.
    by_name = all(map(FOLDER_NAME.fullmatch, names)) and len({name.casefold() for name in names}) == len(
        names
    )
    entries = [entry for entry in all_quarantined(client, stream=stream) if entry.model == model]
    folder.mkdir(parents=True, exist_ok=True)
    exported = 0
    with (folder / SCORES_FILE).open("w") as scores:
        for entry in entries:
            try:
                content = client.quarantined_file(entry.number)
            except RequestRefused as refusal:
                if refusal.code == "not_found":  # newer inputs have pushed it out since the listing
                    continue
                raise
            label = entry.original_label if entry.label is None else entry.label
            file = Path(names[label] if by_name else str(label), f"{entry.number:06}{SUFFIXES[content[:2]]}")
            (folder / file.parent).mkdir(exist_ok=True)
            (folder / file).write_bytes(content)
            print(json.dumps({"path": file.as_posix(), **asdict(entry)}), file=scores)
            exported += 1
    return exported
