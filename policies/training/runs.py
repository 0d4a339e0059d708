"""A run's folder: locking it, saving and loading its checkpoint, and refusing a command that does not continue it.

The checkpoint holds the run's config and metrics under its checksum. The reports (`config.json`, `metrics.jsonl` and
`result.json`) are copies for people and their tools. Repeating a command writes them again, so damage to them is
harmless.
"""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ocbench_data.errors import UsageError
from ocbench_data.runtime.locks import try_lock
from ocbench_data.store.files import foreign_files, write_atomically
from ocbench_data.store.manifest import differences
from ocbench_policies.training.checkpoint import (
    POLICY_FILE,
    TRAINER_FILE,
    Checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from ocbench_policies.training.config import RunConfig, TrainConfig
from ocbench_policies.training.conflicts import ONLINE_FIELDS
from ocbench_policies.training.metrics import METRICS_FILE, Row, format_rows, read_metrics, summarise

CONFIG_FILE, RESULT_FILE, LOCK_FILE = "config.json", "result.json", ".lock"
NOT_STORED = ("out", "data", "compile", "bf16", "wandb", "backend", "tasks", "dataset_episodes")
"""The fields of a config that say where and how a run is computed. They may differ when it is resumed."""
FREE_TO_CHANGE = ("steps", "eval_every", "eval_episodes", "test_mse", "env", "default_data")
"""The stored fields that may differ when a run is resumed."""
VALUES_IN_OLD_RUNS = {"default_data": True}
"""What to assume for a field that an older checkpoint lacks, where that is not the default of `TrainConfig`."""


def stored_config(config: TrainConfig) -> dict[str, Any]:
    """Return a config as checkpoints store it. It names no path, because checkpoints are shared.

    `default_data` says whether the run had no `--data`. The trainer adds `data`, the fingerprint of the episodes.
    """
    fields = {name: value for name, value in asdict(config).items() if name not in NOT_STORED}
    return json.loads(json.dumps(fields | {"default_data": not config.data}))


def complete_config(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored config, completed with the fields and knobs that did not yet exist when it was written."""
    defaults = stored_config(TrainConfig()) | VALUES_IN_OLD_RUNS
    return defaults | stored | {"knobs": defaults["knobs"] | stored.get("knobs", {})}


def require_same_run(folder: Path, saved: Checkpoint, config: RunConfig) -> None:
    """Refuse a config that does not continue the saved run. The data are compared later, by their fingerprint."""
    stored, asked = complete_config(saved.config), stored_config(config)
    free = {"data", *FREE_TO_CHANGE}
    if config.data:
        free |= {"episodes", "knobs"}  # they only describe the data, and the fingerprint covers that
    if all(fields["online_from"] is None or fields["online_from"] >= saved.step for fields in (stored, asked)):
        free |= set(ONLINE_FIELDS)  # they have not affected any step so far
    for fields in (stored, asked):
        fields["outcomes"] = fields["outcomes"] or "successful"
    compared = ({name: value for name, value in fields.items() if name not in free} for fields in (stored, asked))
    if changes := list(differences(*compared)):
        raise UsageError(f"{folder} holds a run with {'; '.join(changes)}: repeat that, or choose another --out")
    if config.algorithm != "cloning" and not saved.optimizer and not is_finished(saved, config):
        raise UsageError(
            f"{folder} has no {TRAINER_FILE}, which holds the critics and the replay buffer of a run: "
            "restore it from a copy, or choose another --out"
        )
    if config.steps < saved.step:
        raise UsageError(
            f"{folder} holds a run that has taken {saved.step:,} steps, more than {config.steps:,}: "
            "raise --steps, or choose another --out"
        )


def is_finished(saved: Checkpoint, config: RunConfig) -> bool:
    """Return whether a saved run has taken the steps that a config asks for, and was evaluated after the last."""
    return saved.metrics is not None and any(
        row["step"] == saved.config["steps"] == config.steps for row in saved.metrics
    )


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Lock a folder that is empty or holds a run. If nothing is written meanwhile, nothing is left behind."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file: choose a folder with --out")
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    if not (lock := try_lock(folder / LOCK_FILE)):
        raise UsageError(f"another process is training in {folder}: wait for it, or choose another --out")
    try:
        _require_run_or_empty(folder)
        yield
    finally:
        (folder / LOCK_FILE).unlink(missing_ok=True)
        lock.release()
        for path in created:
            with contextlib.suppress(OSError):  # it is not empty
                path.rmdir()


def _require_run_or_empty(folder: Path) -> None:
    """Refuse a folder whose files a new run would overwrite or mix with.

    A run that died before its first checkpoint has nothing to lose, so any new run may take its folder.
    """
    if checkpoint_path(folder):
        return
    try:
        run_has_begun = {"policy", "preset", "data"} <= json.loads((folder / CONFIG_FILE).read_bytes()).keys()
    except (FileNotFoundError, ValueError, AttributeError):
        run_has_begun = False
    if run_has_begun and (folder / RESULT_FILE).exists():
        raise UsageError(
            f"{folder} holds a finished run without its {POLICY_FILE}: restore it, or choose another --out"
        )
    if not run_has_begun and (found := foreign_files(folder)):
        raise UsageError(
            f"{folder} holds files that are not a run, such as {min(found).name}: "
            "move them, or choose an empty folder with --out"
        )


def checkpoint_path(folder: Path) -> Path | None:
    """Return the checkpoint file that a run resumes from, or None if it has none."""
    return next((folder / name for name in (TRAINER_FILE, POLICY_FILE) if (folder / name).exists()), None)


def load_run(path: Path) -> Checkpoint:
    """Read the checkpoint to resume from. Format 1 kept its config and metrics in the run's other files."""
    saved = read_checkpoint(path)
    if saved.metrics is not None:
        return saved
    try:
        with_config = saved if saved.architecture else read_checkpoint(path.with_name(POLICY_FILE))
    except UsageError as error:
        raise UsageError(
            f"{path.with_name(POLICY_FILE)} is missing or damaged, and a run of release 0.2.0 keeps its config there: "
            "restore it from a copy"
        ) from error
    rows = [row for row in read_metrics(path.parent) if row["step"] <= saved.step]
    return replace(saved, architecture=with_config.architecture, config=with_config.config, metrics=rows)


def save_run(folder: Path, checkpoint: Checkpoint) -> None:
    """Write both checkpoint files. The trainer's is complete by itself, so a crash between the two loses nothing."""
    for name in (TRAINER_FILE, POLICY_FILE):
        write_checkpoint(folder / name, checkpoint)


def repair_policy_file(folder: Path, saved: Checkpoint) -> None:
    """Write `policy.safetensors` again if it is missing, damaged or older than the run's checkpoint."""
    with contextlib.suppress(UsageError):
        found = read_checkpoint(folder / POLICY_FILE)
        if found.step == saved.step and found.metrics in (None, saved.metrics):
            return
    write_checkpoint(folder / POLICY_FILE, saved)


def write_reports(folder: Path, config: dict[str, Any], rows: list[Row], *, finished: bool) -> None:
    """Bring `config.json`, `metrics.jsonl` and `result.json` up to date. Only a finished run has a result."""
    reports = {CONFIG_FILE: json.dumps(config, indent=1), METRICS_FILE: format_rows(rows)}
    if finished:
        reports[RESULT_FILE] = json.dumps(summarise(rows), indent=1)
    else:
        (folder / RESULT_FILE).unlink(missing_ok=True)
    for name, text in reports.items():
        if not (folder / name).exists() or (folder / name).read_bytes() != text.encode():
            write_atomically(folder / name, text.encode())
