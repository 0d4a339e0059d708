"""The dataset card, `README.md`, which the Hub shows on a dataset's page.

Its YAML header tells `datasets.load_dataset` which files make up each table.
"""

import json
import shlex
from pathlib import Path
from typing import Any

from ocbench_data.store.card_text import code_block, escaped, markdown_table, read_card, updated_card
from ocbench_data.store.files import write_atomically
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.schema import IMAGE_KEYS, TaskInfo
from ocbench_data.store.summary import figures_table, summarise

CARD, PREVIEW = "README.md", "meta/preview.png"
NO_MIRROR = "data/run-ocb-export-to-write-the-steps.parquet"
"""The file that the header lists for the steps until they are exported. It never exists, so `datasets` fails with an
error that shows its name."""
BENCHMARK_CREDIT = (
    'The benchmark is OCBench, from Seohong Park and Sergey Levine, "Behavioral Cloning Mystery" (2026). '
    "This dataset was written by OCBench Data, an independent implementation."
)


def generation_command(manifest: Manifest) -> str:
    """Return the `ocb-gen` command that makes the episodes of a generated dataset."""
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
    """Return the header's list of tables, each with its files in each split."""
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


def _origin(recipe: dict[str, Any]) -> str:
    """Return a sentence that says where a dataset's episodes came from."""
    if "knobs" in recipe:
        return "Made by a scripted demonstrator:"
    if edited := recipe.get("edited"):
        counts, earlier = edited["episodes"], edited["recipe"]
        made = f"Made with `ocb-gen`, from seed {earlier['seed']:d}." if "knobs" in earlier else _origin(earlier)
        return (
            f"{made} That gave {counts['train']:,} training and {counts['val']:,} validation episodes. "
            "Episodes or columns were added afterwards, so no command makes this dataset again."
        )
    if "copied" in recipe:
        sources = [
            f"{source['episodes']:,} {split} episodes of {escaped(source['name'])}"
            for split, some in recipe["copied"].items()
            for source in some
        ]
        return f"Copied from other datasets: {', '.join(sources)}."
    if isinstance(kind := recipe.get("imported"), str):
        return f"Imported with `ocb-import` from the {escaped(kind)} format."
    if "imported" in recipe or "shard_checksums" in recipe:
        return "Imported with `ocb-import` from shards in the format of the benchmark's authors."
    return "Written with `DatasetWriter`."


def _setting(task: TaskInfo) -> str:
    """Return the task's goal, and a sentence about the robot."""
    robot = (
        "A simulated UR5e" if task.simulated else f"The robot ({escaped(task.robot)})" if task.robot else "The robot"
    )
    limit = f" for at most {task.step_limit:d} steps" if task.step_limit else ""
    return f"{escaped(task.goal)} {robot} is controlled at {task.fps:g} Hz{limit}.".strip()


def write_card(root: Path, manifest: Manifest, repo: str | None) -> None:
    """Write the card, or update the paragraphs that an earlier call wrote. What a user has added is kept.

    Its example of loading names `repo`, if there is one.
    """
    task, source = manifest.task, json.dumps(repo or "path/to/this/folder")
    header = {
        "pretty_name": f"OCBench {task.name}" if task.simulated else task.name,
        "task_categories": ["robotics"],
        "tags": ["ocbench", "LeRobot", "behavioral-cloning"],
        "configs": _configs(manifest),
    }
    arrays = [[key, f.dtype, str(tuple(f.shape)), str(f.interval)] for key, f in manifest.features.items()]
    columns = ", ".join(f"{name} ({dtype})" for name, dtype in manifest.episode_columns.items())
    versions = "; then ".join(", ".join(map(" ".join, used.items())) for used in manifest.versions)
    picture = f"![An episode through the front, side and wrist cameras]({PREVIEW})"
    paragraphs = {
        "title": f"# {escaped(task.name)}",
        "goal": _setting(task),
        "preview": picture if (root / PREVIEW).exists() else "",
        "figures": markdown_table(figures_table(summarise(root, manifest))),
        "unfinished": f"**Note:** {escaped(manifest.unfinished)}." if manifest.unfinished else "",
        "loading": "## Loading",
        "code": code_block(
            "python",
            "from ocbench_data import ChunkDataset, load_dataset",
            f"chunks = ChunkDataset(load_dataset({source}))",
        ),
        "readers": "The arrays are Zarr v3 groups under `zarr/`. "
        "`datasets.load_dataset` reads the tables that the header lists"
        + (", and `LeRobotDataset` reads the Parquet copy under `data/`." if manifest.mirror else "."),
        "arrays": markdown_table([["array", "type", "row", "steps per row"], *arrays]),
        "columns": f"Each episode also has: {escaped(columns)}." if columns else "",
        "recipe": "## Recipe",
        "origin": _origin(manifest.recipe),
        "command": code_block("bash", generation_command(manifest)) if manifest.is_generated else "",
        "versions": f"Written with {escaped(versions)}." if versions else "",
        "credit": BENCHMARK_CREDIT if task.simulated else "This dataset was stored by OCBench Data.",
    }
    write_atomically(root / CARD, str(updated_card(read_card(root / CARD), header, paragraphs)).encode())
