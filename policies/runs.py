"""A run's folder: one config, one writer, and never overwritten."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ocbench_data.errors import UsageError
from ocbench_data.store.files import write_atomically
from ocbench_data.store.writer import differences
from ocbench_policies.config import TrainConfig

CONFIG_FILE, RESULT_FILE = "config.json", "result.json"
FREE_TO_CHANGE = ("out", "data", "compile", "bf16", "wandb", "backend")
"""What may differ when a run is resumed. The data may move, but not change."""


def describe_run(config: TrainConfig, data_identity: str) -> dict[str, Any]:
    """The config as it is stored. It names no path, because checkpoints carry it when they are shared."""
    fields = {name: value for name, value in asdict(config).items() if name not in FREE_TO_CHANGE}
    return json.loads(json.dumps(fields | {"data": data_identity}))


def check_folder(folder: Path, description: dict[str, Any]) -> None:
    if (folder / CONFIG_FILE).exists():
        if changes := list(differences(json.loads((folder / CONFIG_FILE).read_text()), description)):
            raise UsageError(f"{folder} holds a run with {'; '.join(changes)}: repeat that, or choose another --out")
    elif any(not path.name.startswith(".") for path in folder.glob("*")):
        raise UsageError(f"{folder} holds files that are not a run: choose an empty folder with --out")


@contextlib.contextmanager
def occupy(folder: Path, description: dict[str, Any]) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(f"another process is training in {folder}: wait for it, or choose another --out") from None
    with lock:
        write_json(folder / CONFIG_FILE, description)
        yield


def write_json(path: Path, document: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(document, indent=1).encode())
