"""Train the runs of one of the papers' tables, and print that table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from annotated_types import Ge, Le, MinLen

from fsldist.cli.comparing import score_contest
from fsldist.cli.parsing import parse, run
from fsldist.cli.training import Execution, default_recipe
from fsldist.common.bounds import Count, Counts, EpisodeCount
from fsldist.common.errors import UserError, require
from fsldist.common.messages import show
from fsldist.common.storage import home, output_file, output_location
from fsldist.common.tables import Format
from fsldist.comparison.study import load_study
from fsldist.figures.outputs import STUDY_MARK, check_figure
from fsldist.training.recipes import load_recipe

if TYPE_CHECKING:
    from fsldist.comparison.grid import Grid
    from fsldist.comparison.paired import Row


@dataclass(frozen=True, kw_only=True)
class Options(Execution):
    """Train the runs of one of the papers' tables, each once, and print that table. The same command resumes."""

    study: tyro.conf.Positional[str]
    """A shipped study, such as fusion-stages or watf-filter, or a TOML file."""
    data: Annotated[tuple[str, ...], MinLen(1)] = ("demo",)
    """Prepared data or benchmarks' names. Each gets a table."""
    test_data: str | None = None
    """What is scored, in place of what is trained on. None: as the study says."""
    recipe: str | None = None
    """What the rows change: a shipped recipe or a TOML file. None: paper with --data, else demo."""
    steps: Count | None = None
    """The length of each run."""
    seeds: Annotated[int, Ge(1), Le(100)] = 1
    """How many times each row is trained, from the recipe's seed on."""
    shots: Counts | None = None
    """None: as the study says."""
    episodes: EpisodeCount | None = None
    """Episodes to score. None: as the recipe's test."""
    out: str | None = None
    """The folder or URI of the runs, which studies may share. None: $FSLDIST_HOME/runs."""
    workers: Annotated[int, Ge(0)] | None = None
    """Ray Train workers of each run, with as many runs at once as fit. None: 1. 0 trains them in this process."""
    format: Format = "terminal"
    json: bool = False
    """The same as --format json."""
    figure: Path | None = None
    """Also draw the table, in this PNG, PDF or SVG file."""
    replace: bool = False
    """Let --figure replace a file that no study drew."""


def _grids(options: Options) -> list["Grid"]:
    study = load_study(options.study)
    study = replace(study, shots=tuple(dict.fromkeys(options.shots or study.shots)))
    if (options.test_data or study.test_data) and len(options.data) > 1:
        raise UserError("With other data to test on, give one --data to train on.")
    folder = output_location(options.out or home() / "runs")

    from fsldist.comparison.grid import Grid
    from fsldist.data.locate import DEMO, locate

    grids = []
    for name in dict.fromkeys(options.data):
        recipe_name = options.recipe or default_recipe(name)
        recipe = load_recipe(study.command, recipe_name)
        recipe = replace(recipe, steps=options.steps or recipe.steps)
        data = locate(name)
        other = options.test_data or (study.test_data if name != DEMO else None)
        seeds = range(recipe.seed, recipe.seed + options.seeds)
        grids.append(Grid(study, recipe, Path(recipe_name).stem, data, locate(other) if other else data, seeds, folder))
        grids[-1].check()
    return grids


def _rows(grid: "Grid", options: Options) -> list["Row"]:
    from fsldist.evaluation.cost import cost

    contenders, recipe = grid.contenders(), grid.base
    if grid.study.costs:
        costs = {c.name: cost(c.seeds[0].model(c.seeds[0].networks(c.network))) for c in contenders}
        contenders = [replace(contender, more=contender.more | costs[contender.name]) for contender in contenders]
    episodes = options.episodes or recipe.test_episodes or type(recipe).test_episodes
    return score_contest(contenders, episodes, options.actors)


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "study", arguments)
    if options.figure:
        require("matplotlib", "figures", "--figure")
        if options.figure.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise UserError(f"--figure must end in .png, .pdf or .svg, unlike {options.figure}.")
        if not options.replace:
            check_figure(output_file(options.figure))
    grids = _grids(options)

    from fsldist.comparison.layout import render
    from fsldist.runtime.study_run import train_runs

    runs = {run: experiment for grid in grids for run, experiment in grid.runs.items()}
    train_runs(runs, options.request(), options.checkpoint_seconds, options.eager)
    rows, title = [row for grid in grids for row in _rows(grid, options)], grids[0].study.title
    show(render(rows, "json" if options.json else options.format, title))
    if options.figure:
        from fsldist.figures.accuracy import study_chart

        if not options.replace:
            check_figure(output_file(options.figure))  # Again, as training takes hours.
        figure = study_chart(rows, title).encoded(options.figure.suffix[1:].lower(), creator=STUDY_MARK)
        output_location(options.figure).write(figure)


if __name__ == "__main__":
    run(main)
