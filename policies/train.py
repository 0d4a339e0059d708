"""`ocb-train`, or `torchrun policies/train.py` on one or many GPUs."""

from ocbench_data.cli.command import command
from ocbench_policies.training.config import TrainConfig


@command(TrainConfig)
def main(config: TrainConfig) -> None:
    from ocbench_policies.training.torch_settings import command_settings
    from ocbench_policies.training.trainer import train

    with command_settings():
        train(config)


if __name__ == "__main__":
    main()
