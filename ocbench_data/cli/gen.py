"""`ocb-gen`."""

import os
import time
from dataclasses import dataclass

from ocbench_data.cli.command import command, print_summary
from ocbench_data.cli.publish import open_target, publish
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.runtime.machine import launch_rank


@dataclass(frozen=True, kw_only=True)
class Config(GenerationConfig):
    """Generate demonstrations. Repeat a command to carry on after an interruption, or to add episodes."""

    push: str | None = None
    """A Hub repo, such as me/block-double-task1, to publish the finished dataset to."""
    public: bool = False
    """Make a new repo public."""


@command(Config)
def main(config: Config) -> None:
    began, leads = time.perf_counter(), launch_rank()[0] == 0
    from ocbench_data.generate.job import generate_dataset
    from ocbench_data.store.summary import summarise

    if config.push and leads:
        open_target(config.push, public=config.public)  # a bad token should not be found hours from now
    steps = generate_dataset(config)
    seconds = time.perf_counter() - began
    if not leads:
        return
    print_summary(config.root, summarise(config.root))
    here = " on this rank" * ("RANK" in os.environ)
    print(
        f"made {steps:,} steps{here} in {seconds:.1f} s: {steps / seconds:,.0f} steps/s"
        if steps
        else "no episode was missing"
    )
    if config.push:
        publish(config.root, config.push)


if __name__ == "__main__":
    main()
