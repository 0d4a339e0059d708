"""Reading and writing checkpoints, which are safetensors files.

A run has two. `policy.safetensors` holds all that using the policy takes. `trainer.safetensors` is for resuming. It
holds the same, and under the prefixes in `TRAINER_PREFIXES` what only training needs.

A file's metadata has two entries. `ocbench` is a JSON header with `format_version` and the fields of `Checkpoint` that
are not tensors. `sha256` is a checksum of that header and of every tensor.

Format 2 has only cloned policies, with no helper networks or replay buffer. Format 1 also has no checksum, metrics or
versions, and its `trainer.safetensors` has only the step in its header.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ocbench_data.data.demonstrations import names_a_repo
from ocbench_data.errors import UsageError
from ocbench_data.store.files import write_atomically
from ocbench_policies.algorithms import CLASSES, load_algorithm
from ocbench_policies.heads import head_names
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.policy import Policy
from ocbench_policies.training.torch_settings import torch_defaults

FORMAT_VERSION = 3
POLICY_FILE, TRAINER_FILE = "policy.safetensors", "trainer.safetensors"
TRAINER_PREFIXES = {"optimizer": "adam/", "helper_networks": "helpers/", "replay_buffer": "replay/"}
"""The fields of `Checkpoint` that `policy.safetensors` leaves out, each with the prefix of its tensors' names."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The state of a run after some gradient steps."""

    step: int
    """The number of steps taken."""
    architecture: dict[str, Any] = field(default_factory=dict)
    """The fields of the policy's `Architecture`."""
    config: dict[str, Any] = field(default_factory=dict)
    """The run's settings."""
    metrics: list[dict[str, float]] | None = None
    """A row for each evaluation so far. None in format 1."""
    versions: dict[str, str] = field(default_factory=dict)
    """The version of each library that wrote the checkpoint."""
    weights: dict[str, Tensor]
    """The policy's `state_dict`, which includes its normalisation."""
    optimizer: dict[str, Tensor]
    """Adam's state."""
    helper_networks: dict[str, Tensor] = field(default_factory=dict)
    """The weights of the algorithm's networks that do not act, such as target networks."""
    replay_buffer: dict[str, Tensor] = field(default_factory=dict)
    """The samples that an online run has collected."""


class DamagedCheckpoint(UsageError):
    """A checkpoint file that cannot be trusted. The remedy in the message depends on which files lie beside it."""

    def __init__(self, path: Path, fault: object) -> None:
        super().__init__(path, " ".join(str(fault).split())[:100])

    def __str__(self) -> str:
        path, fault = self.args
        remedy = "restore it from a copy"
        if path.name == POLICY_FILE and path.with_name(TRAINER_FILE).exists():
            remedy = f"repeat the run's command, which writes it again from {TRAINER_FILE}, or {remedy}"
        elif path.name == TRAINER_FILE and path.with_name(POLICY_FILE).exists():
            remedy += f", or, if it is of a cloning run, delete it to go on from {POLICY_FILE} without Adam's state"
        elif path.parent.parent.name == "snapshots":
            remedy = f"delete {path.resolve()} from the Hub's cache, so that it is downloaded again"
        return f"{path} is damaged or not one of our checkpoints ({fault}): {remedy}"


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of a header and of each tensor's name, type, shape and bytes."""
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"\n{name} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write a checkpoint file atomically. Only `trainer.safetensors` gets what resuming alone needs."""
    fields = dict(vars(checkpoint))
    tensors = dict(fields.pop("weights"))
    for group, prefix in TRAINER_PREFIXES.items():
        named = {prefix + name: tensor for name, tensor in fields.pop(group).items()}
        if path.name == TRAINER_FILE:
            tensors |= named
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = json.dumps({"format_version": FORMAT_VERSION, **fields})
    write_atomically(path, save(tensors, {"ocbench": header, "sha256": _checksum(header, tensors)}))


def read_checkpoint(path: Path) -> Checkpoint:
    """Return the checkpoint in a file, with its tensors on the CPU. A damaged file or a newer format is refused."""
    if not path.is_file():
        raise UsageError(f"there is no checkpoint at {path}: give the folder of a run of ocb-train")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is not a dict)
        fields = json.loads(metadata["ocbench"])
        version = fields.pop("format_version")
        if (version != 1 or "sha256" in metadata) and metadata["sha256"] != _checksum(metadata["ocbench"], tensors):
            raise ValueError("it fails its checksum")
        if version <= FORMAT_VERSION:
            for group, prefix in TRAINER_PREFIXES.items():
                names = [name for name in tensors if name.startswith(prefix)]
                fields[group] = {name.removeprefix(prefix): tensors.pop(name) for name in names}
            return Checkpoint(**fields, weights=tensors)
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise DamagedCheckpoint(path, error) from error
    raise UsageError(f"{path} has format version {version}: upgrade ocbench-data")


def restore_policy(checkpoint: Checkpoint, path: Path) -> Policy:
    """Return the policy of a checkpoint, on the CPU. `path` names its file in error messages."""
    if unknown := checkpoint.architecture.keys() - Architecture.__dataclass_fields__.keys():
        raise UsageError(f"{path} has an architecture with {min(unknown)!r}, which is new: upgrade ocbench-data")
    if (head := checkpoint.architecture.get("head")) and head not in head_names():
        raise UsageError(f"{path} has a {head!r} head: install the package that provides it, or call register_head")
    if (algorithm := checkpoint.config.get("algorithm", "cloning")) not in CLASSES:
        raise UsageError(f"{path} was trained by {algorithm!r}, which is new: upgrade ocbench-data")
    try:
        with torch_defaults():
            policy = Policy(Architecture.from_stored(checkpoint.architecture), load_algorithm(algorithm).actor)
            policy.load_state_dict(checkpoint.weights)
    except (TypeError, RuntimeError) as error:
        raise DamagedCheckpoint(path, "its weights do not fit its architecture") from error
    return policy


def load_policy(source: str | Path, device: str = "cpu", *, revision: str | None = None) -> Policy:
    """Load a trained policy.

    Args:
        source: A run's folder, its `policy.safetensors`, or a Hub model repo (`owner/name`) that holds that file.
        device: The torch device to put the policy on.
        revision: For a Hub repo, a branch, a tag or a commit. Default: the latest commit.

    Returns:
        The policy, in eval mode.
    """
    path = Path(source).expanduser()
    if names_a_repo(source) and path.suffix != ".safetensors":
        from huggingface_hub import errors, hf_hub_download

        from ocbench_data.store.hub_requests import hub_errors

        with hub_errors(str(source)):
            try:
                path = Path(hf_hub_download(str(source), POLICY_FILE, revision=revision))
            except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
                raise UsageError(f"{source} is neither a run's folder nor a Hub repo with a {POLICY_FILE}") from error
    elif revision is not None:
        raise UsageError(f"{source} is a path, and only a Hub repo has revisions: leave revision out")
    if path.is_dir() or (path.suffix != ".safetensors" and not path.exists()):
        path /= POLICY_FILE
    with torch_defaults():
        return restore_policy(read_checkpoint(path), path).to(device).eval()
