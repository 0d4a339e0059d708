"""Check our exports and our evaluation plugin against a real LeRobot, and print a Markdown table of the results.

It needs a second environment that has both `lerobot[training,diffusion]` and this project. Everything that involves the
Hub goes to the stand-in on this machine. The exit status is 1 if a check fails.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pyarrow.parquet as pq
from common import ONE_THREAD, print_header, print_row, run_command
from hub_stand_in import StandIn
from torch.utils.data import ConcatDataset

from ocbench_data import ChunkDataset, load_dataset
from ocbench_data.actions import ACTION_SPACES
from ocbench_data.cli.command import command
from ocbench_data.convert.lerobot.card import evaluation_flags
from ocbench_data.convert.lerobot.export import read_record
from ocbench_data.data.labels import segment_sentences
from ocbench_data.errors import UsageError

TASK = "block-lite-single-task1"
HOW_TO = Path(__file__).parents[1] / "docs" / "how-to" / "lerobot.md"
LEAST_SUCCESS = 0.2
"""The share of episodes that the policy of the how-to page must solve."""
SMALL_ACT = "--policy.type=act --policy.chunk_size=3 --policy.n_action_steps=3 --policy.dim_model=32"
SMALL_DIFFUSION = "--policy.type=diffusion --policy.down_dims=[16,32] --policy.horizon=8 --policy.n_action_steps=4"
SHORT_EVALUATION = "--eval.n_episodes=2 --eval.batch_size=2 --eval.max_episode_steps=6"

Group = Literal["read", "train", "edit", "replay", "how-to"]
Result = tuple[str, bool, str]
"""What was checked, whether it passed, and the figures behind that."""


@dataclass(frozen=True)
class Config:
    """Run LeRobot's own reader, trainer, evaluator and editing tools on our exports."""

    lerobot: Path
    """The Python of an environment that has LeRobot and this project."""
    groups: tuple[Group, ...] = get_args(Group)
    """Which checks to run. how-to trains a policy for several minutes, and the others take about a minute each."""


def ask_lerobot(python: Path, function: str, **arguments: Any) -> Any:
    """Call a function of `lerobot_side.py` with LeRobot's Python, and return its result."""
    script = Path(__file__).with_name("lerobot_side.py")
    return json.loads(_run([python, script, function], json.dumps(arguments)).splitlines()[-1])


def _run(words: list[Any], given: str = "") -> str:
    """Run a command with `given` as its input and return its output. A failure raises, with the end of its log."""
    done = subprocess.run(words, input=given, capture_output=True, text=True, env=os.environ | ONE_THREAD)
    if done.returncode:
        raise UsageError(f"{' '.join(map(str, words))} failed:\n{done.stderr[-3000:]}")
    return done.stdout


def shell(python: Path, script: str) -> None:
    """Run shell commands with the commands of LeRobot's environment first on the path."""
    _run(["env", f"PATH={python.parent}{os.pathsep}{os.environ['PATH']}", "bash", "-e", "-c", script])


def prepare_data() -> None:
    """Generate a small dataset in the current folder and export it with states and with videos, unless that is done."""
    if not Path("videos").exists():
        run_command("ocb-gen", "--task", TASK, "--episodes", 20, "--val-episodes", 2, "--out", "source", "--workers", 1)
        run_command("ocb-export", "source", "--lerobot", "states")
        visual = ["--observations", "images", "--resolution", 64, "--episodes", 5]
        run_command("ocb-export", "source", "--lerobot", "videos", *visual)


def check_reading(python: Path) -> Iterator[Result]:
    """`LeRobotDataset` returns our own samples from the mirror, and our sentences from an export."""
    prepare_data()
    run_command("ocb-push", "source", "--repo", "me/mirror")
    keys = ["observation.state", "action", "action_is_pad", "frame_index"]
    ours: Any = ConcatDataset([ChunkDataset(load_dataset("source", split), success=None) for split in ("train", "val")])
    indices = [0, len(ours) - 1, *np.random.default_rng(0).integers(len(ours), size=200).tolist()]
    expected = {"length": len(ours), "samples": [{key: ours[i][key].tolist() for key in keys} for i in indices]}
    for place, root in (("a folder", "source"), ("the Hub", None)):
        found = ask_lerobot(python, "samples", repo="me/mirror", root=root, chunk_length=3, keys=keys, indices=indices)
        yield f"the mirror in {place} gives our samples", found == expected, f"{len(indices)} samples"

    demos = load_dataset("source")
    episodes = pq.read_table("states/meta/episodes").to_pandas()
    segments = demos.segments.assign(sentence=segment_sentences(demos)).merge(
        episodes[["source_episode_index", "dataset_from_index"]],
        left_on="episode_index",
        right_on="source_episode_index",
    )
    edges = [
        *(segments["dataset_from_index"] + segments["start"]),
        *(segments["dataset_from_index"] + segments["stop"] - 1),
    ]
    found = ask_lerobot(python, "subtasks", root="states", indices=edges)
    yield "each subtask's sentence holds at both its ends", found == [*segments["sentence"]] * 2, f"{len(edges)} steps"


def check_training(python: Path) -> Iterator[Result]:
    """`lerobot-train` takes a few steps on each export and evaluates, and `lerobot-eval` runs what it saved."""
    prepare_data()
    run_command("ocb-push", "videos", "--repo", "me/videos")
    runs = {
        "ACT on states": ("states", f"{SMALL_ACT} --dataset.root=states"),
        "ACT on videos from the Hub": ("videos", f"{SMALL_ACT} --policy.pretrained_backbone_weights=null"),
        "diffusion on states": ("states", f"{SMALL_DIFFUSION} --dataset.root=states"),
    }
    for number, (name, (export, flags)) in enumerate(runs.items()):
        out, environment = Path(f"run-{number}"), f"{evaluation_flags(read_record(Path(export)))} {SHORT_EVALUATION}"
        shell(
            python,
            f"lerobot-train --dataset.repo_id=me/{export} {flags} {environment} --output_dir={out} --steps=4 "
            "--env_eval_freq=4 --batch_size=4 --num_workers=0 --policy.push_to_hub=false --trackio.enable=false "
            "--eval.use_async_envs=false",
        )
        yield f"lerobot-train: {name}", len([*out.glob("eval/**/*.mp4")]) == 2, "4 steps, then 2 episodes"
        if name.startswith("ACT"):
            policy = out / "checkpoints/last/pretrained_model"
            shell(python, f"lerobot-eval --policy.path={policy} {environment} --output_dir={out}/alone")
            played = json.loads((out / "alone/eval_info.json").read_text())["overall"]["n_episodes"]
            yield f"lerobot-eval: {name}", played == 2, f"{played} episodes"


def check_editing(python: Path) -> Iterator[Result]:
    """After LeRobot's tools delete or split episodes, `stats.json` has the statistics of the steps that remain."""
    prepare_data()
    run_command("ocb-export", "source")
    delete = "--operation.type=delete_episodes --operation.episode_indices=[0,3] --new_repo_id=me/edited"
    split = """--operation.type=split --operation.splits='{"train": 0.6, "val": 0.4}'"""
    edits = [("delete", "states", delete), ("split", "states", split), ("delete", "videos", delete)]
    for name, root, flags in [*edits, ("split", "videos", split), ("delete", "source", delete)]:
        out = Path(f"{name}-{root}")
        shell(python, f"lerobot-edit-dataset --repo_id=me/{root} --root={root} --new_root={out} {flags}")
        results = [info.parents[1] for info in out.glob("**/meta/info.json")]
        is_right = len(results) == (2 if name == "split" else 1) and all(map(_has_right_statistics, results))
        yield f"{name} on {'the mirror' if root == 'source' else root} keeps the statistics", is_right, ""


def _has_right_statistics(root: Path) -> bool:
    """Return whether `stats.json` covers every observation and action, and matches those in the data files."""
    stats, info = (json.loads((root / f"meta/{name}.json").read_text()) for name in ("stats", "info"))
    steps = pq.read_table(root / "data")
    for key in [key for key in info["features"] if key.startswith(("observation.", "action"))]:
        if key not in stats:
            return False
        if key in steps.column_names:
            values = np.stack(steps[key].to_numpy()).astype(float)
            if not all(
                np.allclose(stats[key][name], getattr(values, name)(0)) for name in ("mean", "std", "min", "max")
            ):
                return False
    return True


def check_replay(python: Path) -> Iterator[Result]:
    """Exported demonstrations succeed when their actions are played through the plugin, in each action space."""
    prepare_data()
    succeeded = load_dataset("source").episodes["success"].to_numpy()
    for space in ACTION_SPACES:
        run_command("ocb-export", "source", "--lerobot", space, "--action-space", space, "--outcomes", "all")
        replayed = np.array(ask_lerobot(python, "replay", root=space, task=TASK, action_space=space))[succeeded]
        yield f"demonstrations replay in {space}", bool(replayed.all()), f"{replayed.sum()} of {len(replayed)}"


def check_how_to(python: Path) -> Iterator[Result]:
    """The commands of the how-to page run as printed, and its policy scores the same under both evaluators."""
    blocks = re.findall(r"```bash\n(.*?)```", HOW_TO.read_text(), re.DOTALL)
    for block in blocks:
        shell(python, block)
        yield f"`{block.split(' --')[0]}` and the rest of its block run", True, ""
    theirs = json.loads(Path("runs/act/eval/eval_info.json").read_text())["overall"]
    episodes, rate = theirs["n_episodes"], theirs["pc_success"] / 100
    yield "its policy succeeds under lerobot-eval", rate >= LEAST_SUCCESS, f"{theirs['n_success']} of {episodes}"
    policy = "runs/act/checkpoints/last/pretrained_model"
    ours = ask_lerobot(python, "evaluate_policy", path=policy, task=TASK, episodes=episodes)
    agrees = ours["success_low"] <= rate <= ours["success_high"]
    yield "`evaluate` agrees within its 95% interval", agrees, f"{round(ours['success_rate'] * episodes)} of {episodes}"


CHECKS: dict[Group, Callable[[Path], Iterator[Result]]] = {
    "read": check_reading,
    "train": check_training,
    "edit": check_editing,
    "replay": check_replay,
    "how-to": check_how_to,
}


@command(Config)
def main(config: Config) -> None:
    python, failures = config.lerobot.absolute(), 0
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), StandIn() as hub:
        os.environ.update(hub.environment, HF_HOME=f"{scratch}/cache", HF_HUB_OFFLINE="0")
        os.environ.pop("HF_LEROBOT_HOME", None)
        print_header("Check", "Passed", "Figures")
        for group in config.groups:
            for name, passed, figures in CHECKS[group](python):
                print_row([name, "yes" if passed else "NO", figures])
                failures += not passed
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
