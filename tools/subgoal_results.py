"""Measures `--policy subgoal` on the benchmark, and writes the tables and the picture of docs/results.md.

Each figure is saved as soon as it is measured, so repeating the command resumes it. A lite task that has not been
measured is listed as such, and counts in no average. `paper_scores.csv` holds the means of the paper's Table 6.
"""

import contextlib
import csv
import json
import os
import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from common import ONE_THREAD, matching_tasks, run_command
from tyro.conf import Positional

from ocbench_data import get_task, load_dataset
from ocbench_data.cli.command import command
from ocbench_policies.heads import load_head

DOCS = Path(__file__).parents[1] / "docs"
OURS_COLOUR, PAPER_COLOUR = "#2a6fdb", "#b8b8b8"

Row = dict[str, Any]
"""What has been measured on one task, by name. Scores are in percent."""


@dataclass(frozen=True)
class Config:
    """Train and score the subgoal policy on some tasks, then rewrite the results page."""

    tasks: Positional[tuple[str, ...]] = ()
    """Patterns of the tasks to measure, such as '*-lite-*'. With none, the page is only rewritten."""
    reference_episodes: int = 0
    """Also score each policy on this many episodes in the authors' simulator, which must be installed."""
    work: Path = Path("runs/results")
    """The folder in which the commands run, and keep their datasets and runs."""
    results: Path = DOCS / "results.json"
    """The file that holds the figures. Delete a task's entry, and its run, to measure it again."""
    page: Path = DOCS / "results.md"
    """The page whose marked tables are replaced. The picture is saved beside it."""


def measure_data(task: str) -> Row:
    """Generate the dataset that `ocb-train` would, so that its cost is known apart from the training's."""
    episodes = load_head("subgoal").defaults("small", get_task(task))["dataset_episodes"]
    cost = run_command("ocb-gen", "--task", task, "--episodes", episodes, "--workers", 1)
    return {"dataset_episodes": episodes, "data_cpu_seconds": round(cost.cpu)}


def measure_training(task: str) -> Row:
    """Run the training command with no other flag, and return the score of its own final evaluation."""
    cost = run_command("ocb-train", "--task", task, "--policy", "subgoal")
    metrics = json.loads(Path("runs", f"{task}-subgoal", "metrics.jsonl").read_text().splitlines()[-1])
    steps = int(load_dataset(Path("data", task)).lengths.sum())
    return score_of(metrics) | {"dataset_steps": steps, "run_cpu_seconds": round(cost.cpu)}


def measure_reference(task: str, episodes: int) -> Row:
    """Score a task's trained policy in the authors' simulator."""
    flags = ("--simulator", "reference", "--episodes", episodes, "--json")
    return {"reference": score_of(json.loads(run_command("ocb-eval", f"runs/{task}-subgoal", *flags).output))}


def score_of(metrics: dict[str, float]) -> Row:
    """Return an evaluation's score and its 95% interval in percent, and its number of episodes."""
    scores = {name: round(100 * metrics[name], 1) for name in ("score", "score_low", "score_high")}
    return scores | {"episodes": int(metrics["episodes"])}


def paper_scores() -> dict[str, list[int]]:
    """Return the paper's scores for BC, FBC and FSQBC, by task."""
    with Path(__file__).with_name("paper_scores.csv").open() as file:
        return {task: list(map(int, scores)) for task, *scores in list(csv.reader(file))[1:]}


def table(rows: dict[str, Row], tasks: list[str]) -> str:
    """Return a Markdown table of some tasks, followed by a sentence on those that have been measured."""
    paper = paper_scores()
    titles = ["Task", "BC", "FBC", "FSQBC", "`subgoal`", "In the reference", "Steps of data", "Data (s)", "Run (s)"]
    lines: list[list[object]] = [list(titles), ["---", *["---:"] * (len(titles) - 1)]]
    for task in tasks:
        cells: list[object] = ["unmeasured", "", "", "", ""]
        if row := rows.get(task):
            reference = row.get("reference")
            in_reference = f"{interval(reference)}, {reference['episodes']} episodes" if reference else ""
            costs = [f"{row['dataset_steps']:,}", row["data_cpu_seconds"], row["run_cpu_seconds"]]
            cells = [interval(row), in_reference, *costs]
        lines.append([task, *paper[task], *cells])
    text = "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
    return f"{text}\n\n{summary({task: rows[task] for task in tasks if task in rows})}"


def interval(row: Row) -> str:
    """Return a score with its interval, such as `91.5 (87 to 95)`."""
    return f"{row['score']:.1f} ({row['score_low']:.0f} to {row['score_high']:.0f})"


def summary(rows: dict[str, Row]) -> str:
    """Return a sentence that compares the mean of some rows with that of the paper's best method on each task."""
    if not rows:
        return "None has been measured."
    best = {task: max(scores) for task, scores in paper_scores().items() if task in rows}
    wins = sum(row["score"] > best[task] for task, row in rows.items())
    return (
        f"Over these {len(rows)} measured tasks, `subgoal` averages "
        f"{statistics.fmean(row['score'] for row in rows.values()):.1f} and the paper's best "
        f"{statistics.fmean(best.values()):.1f}. It is ahead on {wins}."
    )


def draw(rows: dict[str, Row], path: Path) -> None:
    """Save a bar chart of the measured lite tasks, with a panel for each family."""
    from matplotlib.figure import Figure

    paper = paper_scores()
    families: dict[str, list[str]] = {}
    for task in rows:
        families.setdefault(get_task(task).family, []).append(task)
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    widths = [len(tasks) for tasks in families.values()]
    panels = figure.subplots(1, len(families), sharey=True, squeeze=False, width_ratios=widths)[0]
    for panel, (family, tasks) in zip(panels, families.items(), strict=True):
        bars = {
            "the paper's best method (2M steps on a GPU, no labels)": ([max(paper[t]) for t in tasks], PAPER_COLOUR),
            "subgoal (one CPU core, trained on subtask labels)": ([rows[t]["score"] for t in tasks], OURS_COLOUR),
        }
        for side, (label, (heights, colour)) in zip((-0.2, 0.2), bars.items(), strict=True):
            drawn = panel.bar([i + side for i in range(len(tasks))], heights, 0.4, color=colour, label=label)
            panel.bar_label(drawn, fmt="%d", fontsize=6.5)  # rounded down, so that 99.5 is not shown as 100
        names = [task.split("-lite-")[1].replace("-task", " ") for task in tasks]
        panel.set_xticks(range(len(tasks)), names, rotation=45, ha="right", fontsize=8)
        panel.set(title=family, ylim=(0, 107), xlim=(-0.6, len(tasks) - 0.4))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(f"Success on {len(rows)} lite tasks (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=130)


def write_page(rows: dict[str, Row], page: Path) -> None:
    """Replace the text between each pair of `<!-- NAME -->` marks in the page, and draw the picture."""
    lite = matching_tasks(["*-lite-*"])
    measured = {task: rows[task] for task in paper_scores() if "score" in rows.get(task, {})}
    tables = {"lite": lite, "full": [task for task in measured if task not in lite]}
    text = page.read_text()
    for name, tasks in tables.items():
        mark = f"<!-- {name} -->"
        text = re.sub(f"{mark}.*{mark}", f"{mark}\n\n{table(measured, tasks)}\n\n{mark}", text, flags=re.DOTALL)
    page.write_text(text)
    if lite_rows := {task: row for task, row in measured.items() if task in lite}:
        draw(lite_rows, page.with_suffix(".png"))


@command(Config)
def main(config: Config) -> None:
    os.environ.update(ONE_THREAD)
    results = config.results.absolute()
    rows: dict[str, Row] = json.loads(results.read_text()) if results.exists() else {}
    stages = {"data_cpu_seconds": measure_data, "score": measure_training}
    if config.reference_episodes:
        stages["reference"] = lambda task: measure_reference(task, config.reference_episodes)
    for task in matching_tasks(config.tasks) if config.tasks else []:
        config.work.mkdir(parents=True, exist_ok=True)
        for figure, measure in stages.items():
            if figure not in rows.setdefault(task, {}):
                with contextlib.chdir(config.work):
                    rows[task] |= measure(task)
                results.write_text(json.dumps(rows, indent=1, sort_keys=True) + "\n")
        print(task, rows[task], flush=True)
    write_page(rows, config.page)


if __name__ == "__main__":
    main()
