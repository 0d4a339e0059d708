"""Checkpoints in safetensors. `policy.safetensors` is all that using a policy takes; the other file resumes a run."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ocbench_data.data.demonstrations import names_a_repo
from ocbench_data.errors import UsageError
from ocbench_data.store.files import write_atomically
from ocbench_policies.heads import HEADS
from ocbench_policies.policy import Architecture, Policy

FORMAT_VERSION = 1
POLICY_FILE, TRAINER_FILE = "policy.safetensors", "trainer.safetensors"


def _write(path: Path, tensors: Mapping[str, Tensor], **header: Any) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(tensors, {"ocbench": json.dumps({"format_version": FORMAT_VERSION, **header})}))


def _read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise UsageError(f"there is no checkpoint at {path}: give the folder of a run of ocb-train")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["ocbench"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is not a dict)
    except (SafetensorError, KeyError, ValueError) as error:
        raise UsageError(
            f"{path} is damaged or not one of our checkpoints ({error}): restore it from a copy"
        ) from error
    if header["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{path} has format version {header['format_version']}: upgrade ocbench-data")
    return tensors, header


def save_checkpoint(
    folder: Path, policy: Policy, optimizer: torch.optim.Optimizer, step: int, config: dict[str, Any]
) -> None:
    """The trainer's file is whole by itself and is written last, so a crash between the two loses nothing."""
    weights = policy.state_dict()
    _write(folder / POLICY_FILE, weights, architecture=asdict(policy.architecture), step=step, config=config)
    moments = {
        f"adam/{i}/{name}": value
        for i, state in optimizer.state_dict()["state"].items()
        for name, value in state.items()
    }
    _write(folder / TRAINER_FILE, weights | moments, step=step)


def resume(folder: Path, policy: Policy, optimizer: torch.optim.Optimizer) -> int:
    """Load the run's last checkpoint if it has one, and return its step."""
    if not (folder / TRAINER_FILE).exists():
        return 0
    tensors, header = _read(folder / TRAINER_FILE)
    moments: dict[int, dict[str, Tensor]] = {}
    for key in [key for key in tensors if key.startswith("adam/")]:
        _, index, name = key.split("/")
        moments.setdefault(int(index), {})[name] = tensors.pop(key)
    policy.load_state_dict(tensors)
    parameters = list(policy.parameters())
    for i, state in moments.items():  # fused Adam needs each moment laid out in memory as its parameter is
        state |= {name: torch.empty_like(parameters[i]).copy_(value) for name, value in state.items() if name != "step"}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
    return header["step"]


def load_policy(source: str | Path, device: str = "cpu", *, revision: str | None = None) -> Policy:
    """Load a trained policy from a run's folder, its `policy.safetensors`, or a Hub model repo that holds that file."""
    path = Path(source).expanduser()
    if names_a_repo(source):
        from huggingface_hub import errors, hf_hub_download

        from ocbench_data.store.hub import hub_errors

        with hub_errors(str(source)):
            try:
                path = Path(hf_hub_download(str(source), POLICY_FILE, revision=revision))
            except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
                raise UsageError(f"{source} is neither a run's folder nor a Hub repo with a {POLICY_FILE}") from error
    tensors, header = _read(path if path.suffix == ".safetensors" or path.is_file() else path / POLICY_FILE)
    architecture = Architecture.from_stored(header["architecture"])
    if architecture.head not in HEADS:
        raise UsageError(f"{source} has a {architecture.head!r} head: add its file to policies/heads")
    policy = Policy(architecture)
    policy.load_state_dict(tensors)
    return policy.to(device).eval()
