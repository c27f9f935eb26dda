"""Search recipe fields on val, and write the best recipe. Test data is never touched."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import tyro
from annotated_types import Ge

from fsldist.cli.parsing import named_options, parse, run
from fsldist.cli.training import Execution, default_recipe
from fsldist.common.bounds import Count
from fsldist.common.errors import UserError
from fsldist.common.hashing import fingerprint
from fsldist.common.messages import show
from fsldist.common.storage import Location, exclusive, home, output_location
from fsldist.search.space import Space, TrialCount, load_space
from fsldist.training.config import changed_fields
from fsldist.training.recipes import load_recipe, stored_recipe
from fsldist.training.trained import Scoring, Trained


@dataclass(frozen=True, kw_only=True)
class Options(Execution):
    """Search recipe fields on val, and write the best recipe. Test data is never touched."""

    space: tyro.conf.Positional[str]
    """lambdas, k, c or a TOML file."""
    data: str | None = None
    """Prepared data (a folder or URI), or a benchmark's name. None: synthetic demo data, or that of --run."""
    recipe: str | None = None
    """What the trials change: demo, cpu, fast, paper or a TOML file. None: paper with --data, else demo."""
    out: str | None = None
    """The search's folder or URI. None: under $FSLDIST_HOME, named by the space, the recipe and the data."""
    trials: TrialCount | None = None
    """None: as the space says. A higher number later extends the same search."""
    steps: Count | None = None
    """The length of a trial. best.toml keeps the recipe's own."""
    run: str | None = None
    """Search the head of this finished run (head, k, c, centre and so on), and train nothing."""
    workers: Annotated[int, Ge(1)] | None = None
    """Ray Train workers of each trial. None: 1. As many trials run at once as fit."""
    actors: Annotated[int, Ge(0)] | None = None
    """Evaluation actors, which all trials share. None: one for every four trials that run at once."""


def _folder(options: Options, space: Space, identity: dict[str, Any]) -> Location:
    name = f"{Path(options.space).stem}-{fingerprint(_described(space), identity)[:10]}"
    return output_location(options.out or home() / "searches" / name)


def _described(space: Space) -> dict[str, Any]:
    return {"space": asdict(replace(space, trials=None))}


def _search_recipes(options: Options, space: Space) -> None:
    recipe = load_recipe(space.command, options.recipe or default_recipe(options.data))
    from fsldist.data.locate import locate
    from fsldist.search.ranking import ranked, recipe_file, table
    from fsldist.search.search import Search, claim
    from fsldist.training.experiment import Experiment

    base = Experiment(recipe, locate(options.data or "demo"))
    identity = {"data fingerprint": base.data.fingerprint, "steps of a trial": options.steps}
    identity["groups of a step"] = recipe.groups_per_step or options.workers or 1  # All trials must have the same.
    search = Search(space, base, options.steps, _folder(options, space, identity | changed_fields(recipe)))
    search.check()
    claim(search.root, _described(space) | identity | asdict(recipe))
    with exclusive(search.root):
        from fsldist.runtime.search_run import search_run

        order = ranked(search_run(search, options.request(), options.checkpoint_seconds, options.eager))
        best = search.root / "best.toml"
        best.write(recipe_file(search.recipe(order[0].entry.values)))
    show(table(order))
    command = ["fsldist", space.command, "--data", str(base.data.root), "--recipe", str(best)]
    show(f"Train the best: {shlex.join(command)}")
    show(f"Curves and HParams: tensorboard --logdir {shlex.quote(str(search.root / 'trials'))}")


def _search_heads(options: Options, space: Space, trained: Trained) -> None:
    from fsldist.data.sampling import EpisodeSampler
    from fsldist.search.head_search import head_for, recipe_with
    from fsldist.search.ranking import ranked, recipe_file, table
    from fsldist.search.search import Entry, Outcome, claim
    from fsldist.training.experiment import EPISODE_SEED

    recipe = stored_recipe(trained.record, requested=True) if trained.record else trained.recipe
    source = str(trained.run.root) if trained.run else trained.source
    entries = [Entry(number, space.propose(number), ended=True) for number in range(space.count())]
    heads = [head_for(entry.values, recipe.head_choice) for entry in entries]
    split = trained.split("val")
    sampler = EpisodeSampler(split, recipe.ways, recipe.validation_shots, recipe.queries, EPISODE_SEED)
    identity = {"run": source, "val fingerprint": split.fingerprint}
    root = _folder(options, space, identity)
    claim(root, _described(space) | identity)
    with exclusive(root):
        from fsldist.runtime.evaluate_run import evaluate_runs

        trials = [trained.trial(head, sampler) for head in heads]
        scoring = Scoring(trained, trained.networks(), trials, recipe.val_episodes)
        (results,) = evaluate_runs([scoring], options.actors)
        order = ranked(Outcome(entry, result, True) for entry, result in zip(entries, results, strict=True))
        head = heads[order[0].entry.number]
        show(table(order))
        data = ["--data", options.data] if options.data else []
        command = ["fsldist", "evaluate", source, "--head", head.text(recipe.head_choice), *data]
        show(f"Test the best: {shlex.join(command)}")
        if trained.run and (best := recipe_with(recipe, head)):
            (root / "best.toml").write(recipe_file(best))
            show(f"The run's recipe with it: {root / 'best.toml'}")


def main(arguments: Sequence[str]) -> None:
    options = parse(Options, "tune", arguments)
    space = load_space(options.space)
    space = replace(space, trials=options.trials or space.trials)
    if not options.run:
        _search_recipes(options, space)
    elif idle := named_options(arguments) & {"recipe", "steps", "workers", "gpus_per_worker"}:
        raise UserError(f"--run trains nothing, so {', '.join(sorted(idle))} would have no effect.")
    else:
        _search_heads(options, space, Trained(options.run, options.data))


if __name__ == "__main__":
    run(main)
