"""A policy for switch-lite-3x3-task1 that is cheap to train, for comparing the two simulators.

Plain cloning hardly ever solves Lights Out, which leaves nothing to compare. Here a table solves the puzzle from the
observed colours, and a network cloned from the demonstrations presses the nearest button of the shortest solution.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from paired_policies import PINCH, check_agent
from torch import Tensor
from tyro.conf import Positional

from ocbench_data import load_dataset
from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError
from ocbench_data.tasks.observation import OBJECTS
from ocbench_policies import Agent, evaluate
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.policy import Policy

TASK, CHUNK_LENGTH, BATCH_SIZE = "switch-lite-3x3-task1", 3, 256
BUTTONS = torch.cartesian_prod(torch.arange(-1.0, 2), torch.arange(-1.0, 2))
"""Each button's (x, y), in the units of an observation."""
EFFECTS = (torch.cdist(BUTTONS, BUTTONS, p=1) <= 1).long()
"""Row i marks the buttons that pressing button i flips."""
BITS = 2 ** torch.arange(9)
"""The bit that stands for each button in a mask."""
BUTTON_ENTRIES, DARK_ENTRY = 5, 1
"""How many entries of an observation describe one button, and which of them says that it is dark."""
_PRESSES = torch.arange(512)[:, None] // BITS % 2
SOLUTIONS = _PRESSES[(_PRESSES @ EFFECTS % 2 @ BITS).argsort()]
"""For each set of buttons, as a bit mask, the one set of presses that flips exactly those."""


@dataclass(frozen=True)
class Config:
    """Train the policy, and play it in both simulators as `check_reference.py --policy` does."""

    data: Positional[str]
    """A dataset of switch-lite-3x3-task1."""
    reference: Path | None = None
    """The Python of an environment that has the authors' `ocbench`. Without it, the policy plays only in ours."""
    steps: int = 1000
    """Gradient steps. With so few, the policy fails often enough to show a difference. With 4,000 it seldom does."""
    episodes: int = 500
    """How many episodes to play."""
    recordings: Path | None = None
    """A folder in which to keep what the reference has played, for the next run."""


def dark_buttons(states: Tensor) -> Tensor:
    """Return, with shape (batch, 9), 1 for each dark button and 0 for each blue one."""
    return states[:, OBJECTS + DARK_ENTRY :: BUTTON_ENTRIES].round().long()


def next_button(states: Tensor) -> Tensor:
    """Return the nearest of the buttons to press, for whichever colour takes fewer presses."""
    dark = dark_buttons(states)
    to_blue, to_dark = SOLUTIONS[dark @ BITS], SOLUTIONS[(1 - dark) @ BITS]
    presses = torch.where((to_blue.sum(1) <= to_dark.sum(1))[:, None], to_blue, to_dark)
    distances = (states[:, None, PINCH : PINCH + 2] - BUTTONS).norm(dim=2)
    return distances.masked_fill(presses == 0, torch.inf).argmin(1)


def inputs_of(states: Tensor, buttons: Tensor) -> Tensor:
    """Return the network's inputs: the robot's part of each state, and the offset from the gripper to a button."""
    return torch.cat([states[:, :OBJECTS], BUTTONS[buttons] - states[:, PINCH : PINCH + 2]], dim=1)


def samples_of(data: str) -> tuple[Tensor, Tensor]:
    """Return the network's inputs and the action chunks. Each step is labelled with the button that is pressed next."""
    demos, inputs, chunks = load_dataset(data), [], []
    if demos.task.name != TASK:
        raise UsageError(f"{data} holds {demos.task.name}: give a dataset of {TASK}")
    for index in np.flatnonzero(demos.episodes["success"]):
        episode = demos[int(index)]
        states, steps = episode["observation.state"], torch.arange(len(episode["action"]))
        flips = dark_buttons(torch.vstack([states, episode["final.observation.state"]])).diff(dim=0).abs()
        pressed_at = flips.any(1).nonzero()[:, 0]
        buttons = (flips[pressed_at, None] == EFFECTS).sum(2).argmax(1)
        inputs.append(inputs_of(states, buttons[torch.searchsorted(pressed_at, steps)]))
        chunks.append(episode["action"][(steps[:, None] + torch.arange(CHUNK_LENGTH)).clamp(max=len(steps) - 1)])
    return torch.cat(inputs), torch.cat(chunks)


def train(inputs: Tensor, chunks: Tensor, steps: int) -> Policy:
    """Return an L1 policy fitted to the inputs and action chunks that `samples_of` gives."""
    torch.manual_seed(0)
    layout = Architecture(task=TASK, head="l1", width=128, depth=4, chunk_length=CHUNK_LENGTH, state_size=OBJECTS + 2)
    policy = Policy(layout)
    policy.fit_actions(chunks[:, 0])
    optimizer = torch.optim.Adam(policy.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for rows in torch.randint(len(inputs), (steps, BATCH_SIZE)):
        optimizer.zero_grad()
        policy(inputs[rows], chunks[rows]).backward()
        optimizer.step()
        schedule.step()
    return policy.eval()


@command(Config)
def main(config: Config) -> None:
    policy = train(*samples_of(config.data), config.steps)
    agent = Agent(lambda states: policy.act(inputs_of(states, next_button(states))), TASK)
    if config.reference is None:
        print(evaluate(agent, config.episodes, seed=1))
    else:
        identity = safetensors.torch.save(policy.state_dict())
        sys.exit(not check_agent(agent, "table and l1", identity, config.reference, config.episodes, config.recordings))


if __name__ == "__main__":
    main()
