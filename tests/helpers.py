"""What the tests share: making small datasets, comparing them, and running commands."""

import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np

from ocbench_data import GenerationConfig, Knobs, generate_dataset, load_dataset
from ocbench_data.generate.pool import EpisodeRequest, plan_pool
from ocbench_data.outcome import Outcome
from ocbench_data.store.episode import Episode
from ocbench_data.store.export import update_metadata
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import STEP_FEATURES, Feature, TaskInfo
from ocbench_data.store.writer import Writer

LITE = "block-lite-single-task1"
BIN = Path(sys.executable).parent
REPO = Path(__file__).parents[1]
FIXTURES = REPO / "tests" / "fixtures"
LOOPBACK_ONLY = """
import json, os, sys
def guard(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        os._exit(99)
sys.addaudithook(guard)
"""


def config_of(task=LITE, **options):
    knobs = {knob.name: options.pop(knob.name) for knob in fields(Knobs) if knob.name in options}
    return GenerationConfig(task=task, knobs=Knobs(**knobs), **{"workers": 1, "backend": "mujoco", **options})


def generate(out, task=LITE, **options):
    generate_dataset(config_of(task, out=out, **{"val_episodes": 0, **options}))
    return out


def demonstrate(task, count, **options):
    """Return a task's first training episodes, in order, without storing them."""
    worker_pool = plan_pool(config_of(task, **options), count)
    made = dict(worker_pool.run(EpisodeRequest("train", index) for index in range(count)))
    return [made[request] for request in sorted(made)]


def numbered_episode(index, length, outcome):
    """Return an episode in which every number says which episode and step it belongs to."""
    steps = 1000 * index + np.arange(length + 1, dtype=np.float32)
    middle = length // 2
    labels = {"success": True, "return": 0.0, "target.block": index}
    return Episode(
        states={"observation.state": np.stack([steps, -steps], axis=1)},
        action=np.tile(steps[:-1, None] + 0.5, 7),
        reward=steps[:-1] + 0.25,
        outcome=outcome,
        segments=[
            {"start": 0, "stop": middle, "subtask": "button", "is_mistake": index % 2 == 1, **labels},
            {"start": middle, "stop": length, "subtask": "cube", "is_mistake": False, **labels},
        ],
    )


def write_numbered(root, lengths, part_size=3):
    """Write a dataset of numbered episodes with these lengths, in which every third one ran out of time."""
    features = {"observation.state": Feature("float32", [2], ["a", "b"], final=True), "action": Feature("float32", [7])}
    task = TaskInfo("toy", "Count.", 10, 999, 3, False)
    writer = Writer(
        root, Manifest(task, {}, features | STEP_FEATURES, {"target.block": "int"}), {"train": len(lengths), "val": 0}
    )
    episodes = [
        numbered_episode(i, n, Outcome.TIMEOUT if i % 3 == 2 else Outcome.SUCCESS) for i, n in enumerate(lengths)
    ]
    for first in range(0, len(episodes), part_size):
        part = writer.begin("train", first)
        for episode in episodes[first : first + part_size]:
            part.add(episode)
        writer.stage(part)
    assert writer.commit()
    update_metadata(root)
    return root


def assert_same_episodes(first, second, split="train", count=None):
    a, b = (load_dataset(root, split, episodes=count) for root in (first, second))
    assert a.episodes.equals(b.episodes)
    assert a.segments.to_json() == b.segments.to_json()
    for key, feature in a.features.items():
        for final in {False, feature.final}:
            assert a.read(key, 0, len(a), final=final).tobytes() == b.read(key, 0, len(b), final=final).tobytes()


def run(command, *arguments, env=None, cwd=None, check=True):
    """Run an installed command, or `python`."""
    words = [BIN / command, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=600)
    assert not check or done.returncode == 0, done.stderr
    return done


def refusal(command, *arguments, **options):
    """Return the one line with which a command refuses. Flags that cannot be parsed get tyro's box instead."""
    done = run(command, *arguments, check=False, **options)
    lines = done.stderr.strip().splitlines()
    assert done.returncode != 0 and len(lines) == 1, done.stderr
    return lines[0]
