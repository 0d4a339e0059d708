"""The `ocb-gen` command, which generates a dataset and can publish it."""

import time
from dataclasses import dataclass

from ocbench_data.cli.command import command, print_summary
from ocbench_data.cli.publish import open_target, publish
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.runtime.ranks import launch_rank


@dataclass(frozen=True, kw_only=True)
class Config(GenerationConfig):
    """Generate demonstrations. Repeat a command to carry on after an interruption, or to add episodes."""

    push: str | None = None
    """A Hub repo, such as me/block-double-task1, to publish the finished dataset to."""
    public: bool = False
    """If --push creates the repo, make it public instead of private."""


@command(Config)
def main(config: Config) -> None:
    """Generate the dataset. Under torchrun, only the first rank prints the summary and publishes."""
    began = time.perf_counter()
    from ocbench_data.generate.job import generate_dataset
    from ocbench_data.store.summary import summarise

    rank, ranks = launch_rank()
    if config.push and rank == 0:
        open_target(config.push, public=config.public)  # a bad token should not be found hours from now
    steps = generate_dataset(config)
    seconds = time.perf_counter() - began
    if rank != 0:
        return
    print_summary(config.root, summarise(config.root))
    if steps:
        where = " on this rank" if ranks > 1 else ""
        print(f"made {steps:,} steps{where} in {seconds:.1f} s: {steps / seconds:,.0f} steps/s")
    else:
        print("no episode was missing")
    if config.push:
        publish(config.root, config.push)


if __name__ == "__main__":
    main()
