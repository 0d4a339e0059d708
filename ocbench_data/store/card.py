"""The dataset card. Its header tells `datasets.load_dataset` which files make up each table."""

import json
import re
import shlex
from pathlib import Path
from typing import Any

from ocbench_data.store.card_text import read_card, updated_card
from ocbench_data.store.files import write_atomically
from ocbench_data.store.manifest import IMAGE_KEYS, SPLITS, Manifest
from ocbench_data.store.summary import figures_table, summarise

CARD, PREVIEW = "README.md", "meta/preview.png"
NO_MIRROR = "data/run-ocb-export-to-write-the-steps.parquet"
"""A file that never exists. `datasets` names it in its error."""


def generation_command(manifest: Manifest) -> str:
    """The `ocb-gen` command that makes the same episodes."""
    recipe = manifest.recipe
    flags = {
        "task": manifest.task_id,
        "episodes": manifest.episodes("train"),
        "val_episodes": manifest.episodes("val"),
    }
    if manifest.visual and (images := manifest.features.get(IMAGE_KEYS[0])):
        flags |= {"resolution": images.shape[0], "image_interval": images.interval}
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
    if manifest.mirror:
        configs[0]["default"] = True
    else:  # `datasets.load_dataset` must fail, not give another table. It comes last, as the first must have files
        configs.append({"config_name": "steps", "data_files": NO_MIRROR, "default": True})
    return configs


def _text(value: object) -> str:
    """Escape what Markdown or HTML would act on."""
    return re.sub(r"([\\`*_\[\]<>|#&!])", r"\\\1", " ".join(str(value).split()))


def _table(rows: list[list[str]]) -> str:
    header, *body = ([_text(cell) for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def _code(language: str, *lines: str) -> str:
    return "\n".join([f"```{language}", *(" ".join(line.split()) for line in lines), "```"])


def write_card(root: Path, manifest: Manifest, repo: str | None) -> None:
    """Write the card, or update the paragraphs that an earlier call wrote. What a user has added is kept."""
    task, source = manifest.task, json.dumps(repo or "path/to/this/folder")
    header = {
        "pretty_name": f"OCBench {task.name}",
        "task_categories": ["robotics"],
        "tags": ["ocbench", "LeRobot", "behavioral-cloning"],
        "configs": _configs(manifest),
    }
    arrays = [[key, f.dtype, str(tuple(f.shape)), str(f.interval)] for key, f in manifest.features.items()]
    is_generated = "knobs" in manifest.recipe
    versions = "; then ".join(", ".join(map(" ".join, used.items())) for used in manifest.versions)
    paragraphs = {
        "title": f"# {_text(task.name)}",
        "goal": f"{_text(task.goal)} A simulated UR5e is controlled at {task.fps:d} Hz "
        f"for at most {task.step_limit:d} steps.",
        "preview": f"![An episode through the front, side and wrist cameras]({PREVIEW})" * (root / PREVIEW).exists(),
        "figures": _table(figures_table(summarise(root, manifest))),
        "unfinished": f"**Note:** {_text(manifest.unfinished)}." * bool(manifest.unfinished),
        "loading": "## Loading",
        "code": _code(
            "python",
            "from ocbench_data import ChunkDataset, load_dataset",
            f"chunks = ChunkDataset(load_dataset({source}))",
        ),
        "readers": "The arrays are Zarr v3 groups under `zarr/`. "
        "`datasets.load_dataset` reads the tables that the header lists"
        + (", and `LeRobotDataset` reads the Parquet copy under `data/`." if manifest.mirror else "."),
        "arrays": _table([["array", "type", "row", "steps per row"], *arrays]),
        "recipe": "## Recipe",
        "origin": "Made by a scripted demonstrator:"
        if is_generated
        else "Imported with `ocb-import` from shards in the format of the benchmark's authors.",
        "command": _code("bash", generation_command(manifest)) if is_generated else "",
        "versions": f"Written with {_text(versions)}." * bool(versions),
        "credit": 'The benchmark is OCBench, from Seohong Park and Sergey Levine, "Behavioral Cloning Mystery" (2026). '
        "This dataset was written by OCBench Data, an independent implementation.",
    }
    write_atomically(root / CARD, str(updated_card(read_card(root / CARD), header, paragraphs)).encode())
