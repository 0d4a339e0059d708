"""`ocb-train`, or `torchrun policies/train.py` on one or many GPUs."""

from ocbench_data.cli.command import command
from ocbench_policies.config import TrainConfig


@command(TrainConfig)
def main(config: TrainConfig) -> None:
    import torch.distributed as dist

    from ocbench_policies.trainer import train

    train(config)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
