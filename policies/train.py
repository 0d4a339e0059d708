"""The `ocb-train` command. `torchrun policies/train.py` runs the same on one or many GPUs."""

from ocbench_data.cli.command import command
from ocbench_policies.training.config import TrainConfig


@command(TrainConfig)
def main(config: TrainConfig) -> None:
    """Train a policy, or resume its run."""
    # These load torch, which `--help` should not wait for.
    from ocbench_policies.training.torch_settings import command_settings
    from ocbench_policies.training.trainer import train

    with command_settings():
        train(config)


if __name__ == "__main__":
    main()
