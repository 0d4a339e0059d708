"""The dataset card. Its header tells `datasets.load_dataset` which files make up each table."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

import yaml

from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.summary import figures_table, summarise

PREVIEW = "meta/preview.png"


def generation_command(manifest: Manifest) -> str:
    """The `ocb-gen` command that makes the same episodes."""
    recipe = manifest.recipe
    flags = {
        "task": manifest.task.name,
        "episodes": manifest.episodes("train"),
        "val_episodes": manifest.episodes("val"),
    }
    words = ["ocb-gen"]
    for name, value in (flags | {"seed": recipe["seed"], "backend": recipe["backend"]} | recipe["knobs"]).items():
        if value is not None and value is not False:
            words.append(f"--{name.replace('_', '-')}")
            words += [] if value is True else map(str, value if isinstance(value, list) else [value])
    return shlex.join(words)


def _configs(manifest: Manifest) -> list[dict[str, Any]]:
    parts = manifest.ordered_parts
    tables = {
        "steps": list(manifest.mirror),
        "episodes": [part.table("outcomes") for part in parts],
        "segments": [part.table("segments") for part in parts if manifest.targets],
    }
    configs: list[dict[str, Any]] = [
        {
            "config_name": name,
            # `datasets` keys its cache on this header, so without a hash it would serve another folder's rows.
            "description": f"content {manifest.digest}",
            "data_files": [
                {"split": split, "path": [path for path, part in zip(paths, parts, strict=True) if part.split == split]}
                for split in filter(manifest.episodes, SPLITS)
            ],
        }
        for name, paths in tables.items()
        if paths
    ]
    configs[0]["default"] = True
    return configs


def _text(value: object) -> str:
    """Escape what Markdown or HTML would act on."""
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(str(value).split()))


def _table(rows: list[list[str]]) -> str:
    header, *body = ([_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _code(language: str, *lines: str) -> str:
    return "\n".join([f"```{language}", *(" ".join(line.split()) for line in lines), "```"])


def dataset_card(root: Path, manifest: Manifest, repo: str | None) -> str:
    task, source = manifest.task, json.dumps(repo or "path/to/this/folder")
    header = {
        "pretty_name": f"OCBench {task.name}",
        "task_categories": ["robotics"],
        "tags": ["ocbench", "LeRobot", "behavioral-cloning"],
        "configs": _configs(manifest),
    }
    arrays = [[key, f.dtype, str(tuple(f.shape)), str(f.interval)] for key, f in manifest.features.items()]
    origin = "Imported with `ocb-import` from shards in the format of the benchmark's authors."
    if "knobs" in manifest.recipe:
        origin = f"Made by a scripted demonstrator:\n\n{_code('bash', generation_command(manifest))}"
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {_text(task.name)}",
        f"{_text(task.goal)} A simulated UR5e is controlled at {task.fps:d} Hz for at most {task.step_limit:d} steps.",
        f"![An episode through the front, side and wrist cameras]({PREVIEW})" * (root / PREVIEW).exists(),
        _table(figures_table(summarise(root))),
        "## Loading",
        _code(
            "python",
            "from ocbench_data import ChunkDataset, load_dataset",
            "",
            f"chunks = ChunkDataset(load_dataset({source}))",
        ),
        "The arrays are Zarr v3 groups under `zarr/`. `datasets.load_dataset` reads the tables that the header lists"
        + (", and `LeRobotDataset` reads the Parquet copy under `data/`." if manifest.mirror else "."),
        _table([["array", "type", "row", "steps per row"], *arrays]),
        "## Recipe",
        origin,
        'The benchmark is OCBench, from Seohong Park and Sergey Levine, "Behavioral Cloning Mystery" (2026). '
        "This dataset was written by OCBench Data, an independent implementation.",
    ]
    return "\n\n".join(filter(None, sections)) + "\n"
