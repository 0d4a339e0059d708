"""The simulated GPUs of tools/simulated_cuda: that they catch each kind of fault, and that the product has none.

They exist only in a process that was started with them, so one test here runs the others, and test_gpu.py, in a child.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import simulated_cuda
import torch
import warp as wp
from helpers import REPO, run
from simulated_cuda.driver import CudaFault

simulated = pytest.mark.skipif(not simulated_cuda.is_active(), reason="the child process runs it")
outside = pytest.mark.skipif(simulated_cuda.is_active(), reason="the parent process runs it")


@outside
def test_every_gpu_path_works_on_the_simulated_gpus():
    arguments = ["-m", "pytest", "-q", "-p", "no:xdist", "-p", "no:cacheprovider", __file__, "tests/test_gpu.py"]
    done = run("python", *arguments, env=simulated_cuda.environment(), cwd=REPO, check=False)
    assert done.returncode == 0 and " passed, 2 skipped" in done.stdout, done.stdout + done.stderr


@outside
def test_mujoco_warps_cuda_branches_can_be_captured_and_fuse_the_solver():
    code = (
        "from benchmarks.launches import count_here; from ocbench_data import BatchedEnv; import torch\n"
        "env = BatchedEnv('visual-block-double-task1', 2, resolution=16); env.reset(0); env.step(torch.zeros(2, 7))\n"
        "print(*count_here('block-double-task1', 2, fused=True), *count_here('block-double-task1', 2, fused=False))"
    )
    done = run("python", "-c", code, env=simulated_cuda.environment(run_kernels=False))
    in_graph, executed, _, executed_unfused = map(int, done.stdout.split())
    assert in_graph == executed < executed_unfused / 2  # no loop is left


@wp.kernel
def double(values: wp.array[float]):
    values[wp.tid()] *= 2.0


def ones(device="cuda:0"):
    return wp.ones(4, device=device)


def launch_double(values, **options):
    wp.launch(double, 4, [values], **options)


@simulated
def test_a_graph_runs_when_it_is_launched_and_not_when_it_is_captured():
    values = ones()
    with wp.ScopedCapture() as capture:
        launch_double(values)
    assert values.numpy().tolist() == [1] * 4
    for _ in range(3):
        wp.capture_launch(capture.graph)
    assert wp.to_torch(values).is_cuda and wp.to_torch(values).tolist() == [8] * 4


@simulated
def test_a_capture_on_torchs_default_stream_is_caught():
    with pytest.raises(CudaFault, match="begins on the legacy"), wp.ScopedStream(wp.stream_from_torch("cuda:0")):
        wp.capture_begin()


def in_another_thread(work):
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()


@simulated
@pytest.mark.parametrize(
    ("work", "complaint"),
    [
        (lambda values: torch.zeros(1, device="cuda"), "while a blocking stream captures"),
        (lambda values: in_another_thread(lambda: torch.zeros(1).cuda()), "while a blocking stream captures"),
        (lambda values: values.numpy(), "waits for a stream that is capturing"),
        (lambda values: values.to("cpu"), "the host waits"),
        (lambda values: values.assign(np.zeros(4)), "pageable"),
    ],
)
def test_what_would_invalidate_a_capture_is_caught(work, complaint):
    values = ones()
    with pytest.raises(CudaFault, match=complaint), wp.ScopedStream(wp.Stream()), wp.ScopedCapture():
        work(values)


@simulated
def test_a_branch_of_a_capture_that_is_not_joined_is_caught():
    values, side = ones(), wp.Stream()
    with pytest.raises(CudaFault, match="not joined"), wp.ScopedCapture(), wp.ScopedStream(side):
        launch_double(values)


@simulated
def test_a_graph_that_outlives_its_memory_is_caught():
    values = ones()
    with wp.ScopedCapture() as capture:
        launch_double(values)
    del values
    with pytest.raises(CudaFault, match="freed"):
        wp.capture_launch(capture.graph)


@simulated
@pytest.mark.parametrize("missing_wait", [None, "Warp's", "torch's"])
def test_a_race_between_warps_stream_and_torchs_is_caught(missing_wait):
    values, warps, torchs = ones(), wp.stream_to_torch("cuda:0"), torch.cuda.Stream()
    tensor = wp.to_torch(values)
    torch.cuda.synchronize()

    def alternate():
        with torch.cuda.stream(torchs):
            tensor.add_(1)
            if missing_wait != "Warp's":
                warps.wait_stream(torchs)
            launch_double(values)
            if missing_wait != "torch's":
                torchs.wait_stream(warps)
            return tensor.sum().item()

    if missing_wait:
        with pytest.raises(CudaFault, match="a race"):
            alternate()
    else:
        assert alternate() == 16


@simulated
@pytest.mark.parametrize(
    "work",
    [
        lambda: launch_double(ones("cpu")),
        lambda: launch_double(ones("cuda:1")),
        lambda: launch_double(ones(), device="cpu"),
        lambda: torch.ones(2, device="cuda") + torch.ones(2),
        lambda: torch.ones(2, device="cuda:0") + torch.ones(2, device="cuda:1"),
        lambda: torch.ones(2)[torch.zeros(1, dtype=torch.long, device="cuda")],
        lambda: torch.nn.Linear(2, 2).cuda()(torch.ones(2)),
        lambda: np.asarray(torch.ones(2, device="cuda")),
        lambda: torch.randperm(2, device="cuda", generator=torch.Generator()),
    ],
)
def test_mixing_devices_is_caught(work):
    with pytest.raises(CudaFault, match=r"is given|NumPy"):
        work()


@simulated
def test_a_rank_that_touches_anothers_gpu_is_caught(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(CudaFault, match="another rank's GPU"):
        torch.zeros(1, device="cuda")


@simulated
def test_nccl_refuses_a_tensor_on_the_cpu():
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        torch.distributed.all_reduce(torch.ones(1, device="cuda"))
        with pytest.raises(CudaFault, match="NCCL"):
            torch.distributed.all_reduce(torch.ones(1))
    finally:
        torch.distributed.destroy_process_group()


@simulated
def test_pinned_memory_holds_garbage_until_the_host_has_waited():
    pinned = wp.zeros(4, device="cpu", pinned=True)
    view = pinned.numpy()
    wp.copy(pinned, ones())
    tensor = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
    assert np.isnan(view).all() and tensor.isnan().all()
    wp.synchronize_device()
    assert view.tolist() == tensor.tolist() == [1] * 4


@simulated
def test_reusing_pinned_memory_too_soon_is_caught():
    pinned = torch.ones(4).pin_memory()
    pinned.to("cuda", non_blocking=True)
    pinned.zero_()
    with pytest.raises(CudaFault, match="pinned memory was changed"):
        torch.cuda.synchronize()
