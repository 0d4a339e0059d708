"""The checks that check_gpu.py runs. `python gpu_checks.py NAME SECONDS` runs one, and writes its figures to NAME.json.

A check is a function that is given the seconds that are left, and yields `Figure`s. The checks run in the order of
`CHECKS` in one working folder, where later ones find the data of earlier ones. Each imports only what it needs, so
that it starts quickly.
"""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import simulated_cuda
from common import rate

import ocbench_data
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.store.manifest import Manifest


class Figure(NamedTuple):
    """One row of the table that check_gpu.py prints."""

    what: str
    """What was measured, with its unit."""
    value: float | str
    target: float | None = None
    """The least acceptable value, if there is one."""
    is_ceiling: bool = False
    """Whether the target is the greatest acceptable value instead."""
    is_speed: bool = False
    """Whether missing the target only counts as slow, and not as a failure."""


class Sizes(NamedTuple):
    """How much work the checks do. The defaults are for a real GPU."""

    task: str = "block-double-task1"
    loaded_episodes: int = 50
    """The episodes that `load_dataset` builds."""
    generated_episodes: int = 20_000
    """The episodes that `ocb-gen` makes without images."""
    visual_episodes: int = 32
    """The episodes that it makes with images."""
    worlds: int = 512
    """The size of a batch of environments."""
    resolution: int = 224
    reduced_numbers: int = 2**27
    """The length of the tensor that NCCL sums."""
    seconds_timed: float = 2
    """How long a speed is measured for."""
    training_flags: tuple[str, ...] = ("--preset=paper", "--steps=3000")


TINY_NETWORK = ("--width=16", "--depth=2", "--batch-size=8", "--no-compile")
REHEARSAL = Sizes(
    "block-lite-single-task1", 2, 12, 1, 4, 32, 1000, 0.2, ("--steps=500", "--eval-episodes=2", *TINY_NETWORK)
)
SIZES = REHEARSAL if simulated_cuda.is_active() else Sizes()
TASK = ocbench_data.get_task(SIZES.task)
GENERATION_SHARE = 0.4
"""The fraction of the time left that generation may take. A slower GPU is stopped, and timed on what it has stored."""


def devices(seconds: float) -> Iterator[Figure]:
    """Check that both Warp and torch can use a GPU, and describe it."""
    import torch
    import warp as wp

    from ocbench_data.sim.devices import gpu_problem, usable_gpus

    if not usable_gpus():
        sys.exit(gpu_problem() or "there is no CUDA device here: pass --rehearse to try the script without one")
    if not torch.cuda.is_available():
        sys.exit("Warp can use the GPU, but torch cannot: install a CUDA build of torch that the driver supports")
    gpu, driver = wp.get_device(usable_gpus()[0]), ".".join(map(str, wp.get_cuda_driver_version()))
    yield Figure("GPUs", f"{len(usable_gpus())} x {gpu.name}, {gpu.total_memory / 1e9:.0f} GB, CUDA {driver}")


def kernels(seconds: float) -> Iterator[Figure]:
    """Find the modules that the later checks will launch, by listing their launches, and compile them side by side."""
    import warp as wp
    from benchmarks.launches import Launch, listed_launches

    from ocbench_data.generate.pool import plan_pool
    from ocbench_data.generate.recorder import Recorder
    from ocbench_data.sim.program import Program
    from ocbench_data.view.cameras import Cameras

    worker_pool = plan_pool(ocbench_data.GenerationConfig(task=TASK.name), SIZES.generated_episodes)
    launches: list[Launch] = []

    def list_stages(program: Program, stages: Any, device: str) -> None:
        with wp.ScopedDevice(device), listed_launches() as listed:
            for stage in stages:
                stage.run()
        launches.extend(listed)
        program.calls = []

    with mock.patch.object(Program, "__init__", list_stages):
        for worlds in {worker_pool.worlds, SIZES.loaded_episodes}:  # MuJoCo Warp has other kernels for large batches
            state = Recorder(TASK, worker_pool.knobs, worlds, backend="warp", device=worker_pool.device).sim.state
        cameras = Cameras(TASK, 1, SIZES.resolution, worker_pool.device)
    with listed_launches() as drawing:
        cameras.sense_worlds(
            state, np.arange(1), {"rgb": wp.empty((1, 3, 1, 1), dtype=wp.vec3ub, device=cameras.device)}
        )
    modules = {(launch.kernel.module, launch.block_dim or 256) for launch in launches + drawing}
    device = "cpu" if simulated_cuda.is_active() else worker_pool.device
    with ThreadPoolExecutor(usable_cores()) as threads:
        list(threads.map(lambda entry: wp.force_load(device, [entry[0]], entry[1], max_workers=1), modules))
    yield Figure(f"modules compiled or loaded, on {usable_cores()} threads", str(len(modules)))


def physics(seconds: float) -> Iterator[Figure]:
    """Take the same single steps on the GPU and in MuJoCo on the CPU, from the states of a demonstration."""
    config = ocbench_data.GenerationConfig(
        task=TASK.name, episodes=1, val_episodes=0, out=Path("cpu"), backend="mujoco", workers=1
    )
    ocbench_data.generate_dataset(config)
    episode = ocbench_data.load_dataset("cpu")[0]
    steps = np.linspace(0, len(episode["action"]) - 1, SIZES.worlds).astype(int)
    results = []
    for backend in ("mujoco", "warp"):
        env = ocbench_data.BatchedEnv(TASK, SIZES.worlds, backend=backend)
        env.set_state({name: episode[name][steps] for name in ("qpos", "qvel")})
        env.step(episode["action"][steps])
        results.append(env.get_state()["qpos"])
    error = np.quantile(np.abs(results[0] - results[1]).max(axis=1), 0.9)
    yield Figure("one step against the CPU: 90th percentile of the error, mm or mrad", 1e3 * float(error), 0.1, True)
    action = episode["action"][steps].to(env.device) / 10
    speed = rate(lambda: env.step(action).reward.cpu(), SIZES.worlds, SIZES.seconds_timed)
    yield Figure(f"BatchedEnv of {SIZES.worlds}, steps/s", speed)


def nccl(seconds: float) -> Iterator[Figure]:
    """Check and time an all-reduce over the GPUs, under torchrun."""
    _torchrun(Path(__file__), "reduce", 0)
    yield Figure(*json.loads(Path("reduce.json").read_text())[0])


def reduce(seconds: float) -> Iterator[Figure]:
    """Be one rank of the `nccl` check."""
    import torch
    import torch.distributed as dist

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    ranks, times = dist.get_world_size(), []
    for _ in range(5):
        values = torch.ones(SIZES.reduced_numbers, dtype=torch.bfloat16, device="cuda")
        torch.cuda.synchronize()
        began = time.perf_counter()
        dist.all_reduce(values)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
        assert (values == ranks).all(), "NCCL's sum is wrong"
    dist.destroy_process_group()
    yield Figure(f"summing {values.nbytes / 1e6:.0f} MB of bf16 over {ranks} GPUs, ms", 1e3 * min(times))


def load_dataset(seconds: float) -> Iterator[Figure]:
    """Time `load_dataset` on a canonical dataset: first when it must be built, then from the cache."""
    for what, limit in (("from an empty cache, with no network", 30), ("again", 2)):
        began = time.perf_counter()
        demos = ocbench_data.load_dataset(f"ocbench/{TASK.name}", episodes=SIZES.loaded_episodes)
        yield Figure(f"{len(demos)} episodes {what}, s", time.perf_counter() - began, limit, True, is_speed=True)
    assert len(demos) == SIZES.loaded_episodes and demos[0]["action"].isfinite().all(), "the episodes are wrong"


def generation(seconds: float) -> Iterator[Figure]:
    """Time `ocb-gen`, and compare its demonstrations' success with the paper's."""
    wall = _ocb_gen(TASK.name, SIZES.generated_episodes, "data", seconds=GENERATION_SHARE * seconds)
    episodes = ocbench_data.load_dataset("data").episodes
    what = f"ocb-gen on {TASK.name}, {len(episodes):,} episodes on one GPU: stored steps/s"
    yield Figure(what, float(episodes["length"].sum()) / wall, 400_000, is_speed=True)
    margin = 5 + 100 / len(episodes) ** 0.5  # five points, and two standard errors at their widest
    what = f"success in percent, where the paper has {TASK.paper.score}"
    yield Figure(what, 100 * float(episodes["success"].mean()), round((TASK.paper.score or 0) - margin))


def images(seconds: float) -> Iterator[Figure]:
    """Time drawing, storing and loading images, and compare the GPU's images with the CPU's."""
    task = f"visual-{TASK.name}"
    wall = _ocb_gen(task, SIZES.visual_episodes, "visual", f"--resolution={SIZES.resolution}", seconds=seconds)
    demos = ocbench_data.load_dataset("visual")
    interval = Manifest.load(Path("visual")).features["observation.images.front"].interval
    count = 3 * int(np.ceil(demos.episodes["length"] / interval).sum())
    yield Figure(f"ocb-gen on {SIZES.visual_episodes} visual episodes, images/s", count / wall)

    with contextlib.closing(ocbench_data.ChunkDataset(demos, success=None).batches(256, "cuda")) as batches:
        speed = rate(lambda: next(batches)["action"].cpu(), 256, SIZES.seconds_timed)
    yield Figure("batches of stored images on the GPU, samples/s", speed)

    env = ocbench_data.BatchedEnv(task, SIZES.worlds, resolution=SIZES.resolution)
    drawn = env.reset(0)
    assert drawn.is_cuda, "an environment's images are not on the GPU"
    speed = rate(lambda: env.render()[0, 0, 0, 0].cpu(), 3 * SIZES.worlds, SIZES.seconds_timed)
    yield Figure(f"BatchedEnv of {SIZES.worlds}, images/s", speed)
    expected = ocbench_data.BatchedEnv(task, 1, backend="mujoco", resolution=SIZES.resolution).reset(0)
    error = float((drawn[:1].cpu().float() - expected.float()).abs().mean())
    yield Figure("mean difference from the CPU's images, of 255", error, 1, True)


def streaming(seconds: float) -> Iterator[Figure]:
    """Time `FreshChunks`, which serves batches while it generates new episodes."""
    began, config = time.perf_counter(), ocbench_data.GenerationConfig(task=TASK.name, episodes=SIZES.worlds)
    with contextlib.closing(ocbench_data.FreshChunks(config).batches(1024, "cuda")) as batches:
        assert next(batches)["action"].is_cuda, "streamed batches are not on the GPU"
        yield Figure(f"the first round of {SIZES.worlds} episodes, s", time.perf_counter() - began)
        speed = rate(lambda: next(batches)["action"][0].cpu(), 1024, SIZES.seconds_timed)
        yield Figure("samples/s, while the next round is generated", speed)


def training(seconds: float) -> Iterator[Figure]:
    """Time training under torchrun, and report its first evaluation."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    script = Path(__file__).parents[1] / "policies" / "train.py"
    data = "data" if Path("data").exists() else "cpu"  # so that a failure of generation does not hide this check
    episodes = min(1000, Manifest.load(Path(data)).episodes("train"))
    ranks = _torchrun(script, f"--data={data}", f"--episodes={episodes}", "--out=run", *SIZES.training_flags)
    # The loss is plotted at a fixed interval, whose median duration leaves out compiling and checkpoints.
    plotted = EventAccumulator("run/tensorboard").Reload().Scalars("loss")
    speeds = [(b.step - a.step) / (b.wall_time - a.wall_time) for a, b in itertools.pairwise(plotted)]
    yield Figure(f"torchrun on {ranks} GPUs, the paper preset: steps/s", statistics.median(speeds), 250, is_speed=True)
    result = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[0])
    yield Figure(f"first evaluation: broken episodes, of {result['episodes']}", result["broken_episodes"], 5, True)
    yield Figure("first evaluation: action MSE against the oracle", result["test_mse"])


def _ocb_gen(task: str, episodes: int, out: str, *flags: str, seconds: float) -> float:
    """Run `ocb-gen` for so many seconds at most, and return how long it took."""
    words = [str(Path(sys.executable).with_name("ocb-gen")), f"--task={task}", f"--episodes={episodes}"]
    began = time.perf_counter()
    with subprocess.Popen([*words, f"--out={out}", "--val-episodes=0", *flags]) as process:
        try:
            if process.wait(seconds):
                sys.exit(process.returncode)
        except subprocess.TimeoutExpired:
            process.terminate()  # it saves its finished episodes
    return time.perf_counter() - began


def _torchrun(*arguments: object) -> int:
    """Run a script on the largest power of two of the GPUs, which divides any batch size, and return that number."""
    from ocbench_data.sim.devices import usable_gpus

    ranks = 2 ** (len(usable_gpus()).bit_length() - 1)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    done = subprocess.run([sys.executable, *launcher, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
    print(done.stderr, file=sys.stderr)
    if done.returncode:  # torchrun's own report comes last, and does not hold the error
        own_lines = done.stderr.partition("torch/distributed/elastic")[0].splitlines()[:-1]
        sys.exit(own_lines[-1] if own_lines else done.returncode)
    return ranks


CHECKS: dict[str, Callable[[float], Iterator[Figure]]] = {
    check.__name__: check
    for check in (devices, kernels, physics, load_dataset, generation, training, nccl, images, streaming)
}

if __name__ == "__main__":
    figures = list({**CHECKS, "reduce": reduce}[sys.argv[1]](float(sys.argv[2])))
    if os.environ.get("RANK", "0") == "0":
        Path(f"{sys.argv[1]}.json").write_text(json.dumps(figures))
