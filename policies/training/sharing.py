"""Publishing a run as a model repo on the Hugging Face Hub, with a card that gives its scores and its command."""

import json
import shlex
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, errors, hf_hub_download

from ocbench_data.errors import UsageError
from ocbench_data.store.card import CARD
from ocbench_data.store.card_text import Card, code_block, escaped, markdown_table, read_card, updated_card
from ocbench_data.store.hub_requests import hub_errors, retrying
from ocbench_policies.training import runs
from ocbench_policies.training.checkpoint import POLICY_FILE, Checkpoint, write_checkpoint
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.conflicts import ONLINE_FIELDS
from ocbench_policies.training.episodes import FINGERPRINT_SEPARATOR
from ocbench_policies.training.metrics import METRICS_FILE, Row, format_rows

CARD_EVALUATIONS = 10
"""A card shows this many of a run's last evaluations. `metrics.jsonl` has them all."""


def push_run(folder: Path, repo: str, *, public: bool = False) -> bool:
    """Upload a run's policy, config and metrics, with a card, in one commit. What only resuming needs stays here.

    Pushing again updates the repo, and keeps what people have added to its card. A repo that holds anything else,
    such as another run, is refused.

    Args:
        folder: The run's folder.
        repo: The model repo, as `owner/name`. It is created if it is missing.
        public: Whether a new repo is public.

    Returns:
        Whether the repo is public.
    """
    saved = runs.load_run(folder / POLICY_FILE)
    with hub_errors(repo), tempfile.TemporaryDirectory(dir=folder, prefix=".push-") as scratch:
        if repo.count("/") != 1:
            raise errors.HFValidationError(repo)
        # A run that is still training may replace its file, so the checkpoint that the card describes is copied.
        write_checkpoint(policy_file := Path(scratch, POLICY_FILE), saved)
        retrying(lambda: HfApi().create_repo(repo, private=not public, exist_ok=True))
        return retrying(lambda: _commit(repo, saved, policy_file))


def _commit(repo: str, saved: Checkpoint, policy_file: Path) -> bool:
    """Check a repo's latest commit, add the run on top of that one, and return whether the repo is public."""
    api = HfApi()
    info = api.model_info(repo, expand=["sha", "private", "siblings"])
    names = {file.rfilename for file in info.siblings or ()} - {".gitattributes"}

    def fetch(name: str) -> Path:
        return Path(hf_hub_download(repo, name, revision=info.sha))

    card = read_card(fetch(CARD)) if CARD in names else Card()
    is_empty = names <= {CARD} and not card.paragraphs  # the Hub's form makes a card with only a header
    if not is_empty and not (runs.CONFIG_FILE in names and _is_same_run(fetch(runs.CONFIG_FILE), saved.config)):
        raise UsageError(f"{repo} holds something other than this run, which would be replaced: push to a new repo")
    contents: dict[str, Path | bytes] = {
        POLICY_FILE: policy_file,
        runs.CONFIG_FILE: json.dumps(saved.config, indent=1).encode(),
        METRICS_FILE: format_rows(saved.metrics or []).encode(),
        CARD: str(model_card(saved, repo, card)).encode(),
    }
    operations = [CommitOperationAdd(name, content) for name, content in contents.items()]
    api.create_commit(repo, operations, commit_message=f"Add the policy of step {saved.step}", parent_commit=info.sha)
    return not info.private


def _is_same_run(config_file: Path, config: dict[str, Any]) -> bool:
    """Return whether a published `config.json` is of the run that has this stored config, at any length."""

    def identity(stored: dict[str, Any]) -> dict[str, Any]:
        ignored = (*runs.FREE_TO_CHANGE, *ONLINE_FIELDS)
        return {name: value for name, value in runs.complete_config(stored).items() if name not in ignored}

    try:
        return identity(json.loads(config_file.read_bytes())) == identity(config)
    except (ValueError, TypeError, AttributeError):
        return False


def model_card(saved: Checkpoint, repo: str, old: Card) -> Card:
    """Return the card of a checkpoint. The paragraphs and header fields that people wrote in `old` are kept."""
    config, architecture, rows = runs.complete_config(saved.config), saved.architecture, saved.metrics or []
    tasks = " and ".join(dict.fromkeys(architecture.get("tasks") or [architecture["task"] or "an imported dataset"]))
    method = config["policy"] if config["algorithm"] == "cloning" else f"{config['algorithm']} with {config['policy']}"
    progress = f"{saved.step:,}" if saved.step == config["steps"] else f"{saved.step:,} of {config['steps']:,}"
    versions = ", ".join(f"{name} {version}" for name, version in saved.versions.items())
    paragraphs = {
        "title": f"# {escaped(method)} on {escaped(tasks)}",
        "summary": f"A robot policy that was trained with OCBench Data for {progress} gradient steps.",
        "scores": "## Scores",
        "table": markdown_table(_score_table(rows[-CARD_EVALUATIONS:])) if rows else "It has not been evaluated yet.",
        "environment": f"The episodes were played in {escaped(config['env'])}." if config["env"] else "",
        "loading": "## Loading",
        "code": code_block(
            "python", "from ocbench_policies import load_policy", f"policy = load_policy({json.dumps(repo)})"
        ),
        "training": "## Training",
        "command": code_block("bash", training_command(config)),
        "data": f"Data: {escaped(config['data'])}.",
        "versions": f"Written with {escaped(versions)}." if versions else "",
    }
    return updated_card(old, {"pipeline_tag": "robotics", "tags": ["ocbench", "robotics"]}, paragraphs)


def _score_table(rows: list[Row]) -> list[list[str]]:
    """Return a header and a line for each evaluation, with the columns that any of them has."""
    lines = [_score_cells(row) for row in rows]
    header = list(dict.fromkeys(name for line in lines for name in line))
    return [header, *([line.get(name, "") for name in header] for line in lines)]


def _score_cells(row: Row) -> dict[str, str]:
    """Return the text of one evaluation's main metrics, by the title of their column."""
    cells = {"step": f"{row['step']:,}"}
    if "episodes" in row:
        cells["episodes"] = f"{row['episodes']:,}"
    if "success_rate" in row:
        cells["success (95% interval)"] = (
            f"{row['success_rate']:.1%} ({row['success_low']:.1%} to {row['success_high']:.1%})"
        )
    per_task = [name for name in row if name.endswith("/score")]
    names = ["throughput" if "success_rate" in row else "mean_return", *per_task, "train_mse", "val_mse"]
    return cells | {name: f"{row[name]:.3g}" for name in names if name in row}


def training_command(config: dict[str, Any]) -> str:
    """Return the `ocb-train` command of a complete stored config. That names no path, so DATA stands for each."""
    words = ["ocb-train"]
    if not config["default_data"]:
        words += ["--data", "DATA"] * len(config["data"].split(FINGERPRINT_SEPARATOR))
    defaults = runs.stored_config(TrainConfig())
    defaults |= defaults.pop("knobs")
    for name, value in (config | config["knobs"]).items():
        if name == "default_data" or name not in defaults or value == defaults[name]:
            continue
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", *map(str, value if isinstance(value, list) else [value])]
    return shlex.join(words)
