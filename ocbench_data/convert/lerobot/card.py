"""Writes the card of a LeRobot export: the README that the Hugging Face Hub shows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ocbench_data.store.card import CARD
from ocbench_data.store.card_text import Card, updated_card
from ocbench_data.store.files import write_atomically

PLUGIN = "ocbench_data.envs.lerobot"
EPISODE_KINDS = {"success": "successful episodes", "failure": "failed episodes", "all": "episodes"}


def evaluation_flags(record: Mapping[str, Any]) -> str:
    """Return the flags of `lerobot-eval` for the environment that matches an export of one of our tasks."""
    is_visual = record["observations"] == "images"
    settings = {
        "discover_packages_path": PLUGIN,
        "type": "ocbench",
        "task": f"visual-{record['task']}" if is_visual else record["task"],
        "action_space": record["action_space"],
    }
    if is_visual:
        settings["resolution"] = record["resolution"]
    return " ".join(f"--env.{name}={value}" for name, value in settings.items())


def write_export_card(out: Path, record: Mapping[str, Any]) -> None:
    """Write the card of the export in `out`, which `record` describes."""
    header = {
        "task_categories": ["robotics"],
        "tags": ["LeRobot", *(["ocbench"] if record["simulated"] else [])],
        "configs": [{"config_name": "default", "data_files": "data/*/*.parquet"}],
    }
    paragraphs = {
        "title": f"# {record['task']}",
        "content": f"{record['episodes']:,} {EPISODE_KINDS[record['outcomes']]} ({record['steps']:,} steps) in "
        "LeRobot's v3.0 format, exported by OCBench Data. `meta/info.json` lists the features.",
    }
    if record["simulated"]:
        paragraphs |= {
            "evaluation": "With `ocbench-data` installed, this evaluates a policy that was trained on them:",
            "command": f"```bash\nlerobot-eval --policy.path=POLICY {evaluation_flags(record)}\n```",
            "credit": 'The benchmark is OCBench, from Seohong Park and Sergey Levine, "Behavioral Cloning Mystery" '
            "(2026). OCBench Data is an independent implementation.",
        }
    write_atomically(out / CARD, str(updated_card(Card(), header, paragraphs)).encode())
