"""Many runs at once: a search on val, and a study that ends in a table."""

import shlex
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from fsldist.api.arguments import taking, text_of
from fsldist.api.launching import start_of, teacher_of
from fsldist.api.scoring import score_contest
from fsldist.common.errors import UserError, require
from fsldist.common.hashing import fingerprint
from fsldist.common.storage import Location, exclusive, home, output_file, output_location
from fsldist.comparison.contest import Row
from fsldist.comparison.grid import Grid
from fsldist.comparison.layout import joined_rows
from fsldist.comparison.study import Study, load_study
from fsldist.data.locate import DEMO, locate
from fsldist.data.protocols import sampler_of, usual_episodes
from fsldist.evaluation.embedding import cost
from fsldist.evaluation.provenance import Provenance, Scoring
from fsldist.figures.outputs import STUDY_MARK, check_figure
from fsldist.runtime.evaluate_run import evaluate_runs
from fsldist.runtime.many_runs import search_run, train_runs
from fsldist.search.ranking import as_rows, ranked, recipe_file, table
from fsldist.search.search import Entry, Outcome, Search, claim, heads_for
from fsldist.search.space import Space, load_space
from fsldist.settings.options import StudyOptions, TuneOptions
from fsldist.settings.shipped import SHIPPED, default_recipe
from fsldist.training.experiment import Experiment
from fsldist.training.recipes import changed_recipe, load_recipe, method_of


@dataclass(frozen=True)
class Ranking:
    rows: list[Row]
    """A trial each, the best first: `trial`, `values`, `accuracy` and `ci95` on val, `finished` and `error`."""
    table: str
    folder: Location
    recipe: Location | None
    """The best trial's, to train with. A head that the run's recipe cannot have gives none."""
    next_command: str
    """What trains or tests the best."""


@taking(TuneOptions)
def tune(options: TuneOptions) -> Ranking:
    """Searches the settings of a recipe, or the head of a finished run, on val. Test data is never touched."""
    space = load_space(str(options.space))
    space = replace(space, trials=options.trials or space.trials)
    if not options.run:
        return _search_recipes(options, space)
    of_training = ("gpus_per_worker", "init", "method", "network", "recipe", "steps", "teacher", "workers")
    if idle := [name for name in of_training if getattr(options, name) is not None]:
        raise UserError(f"--run trains nothing, so {', '.join(idle)} would have no effect.")
    return _search_heads(options, space, Provenance(str(options.run), text_of(options.data)))


def _claimed(options: TuneOptions, space: Space, naming: dict[str, Any], more: dict[str, Any]) -> Location:
    """The search's folder. It is named by the space and `naming`, and also guards `more`."""
    described = {"space": asdict(replace(space, trials=None))}
    name = f"{Path(options.space).stem}-{fingerprint(described, naming)[:10]}"
    root = output_location(str(options.out) if options.out else home() / "searches" / name)
    claim(root, described | naming | more)
    return root


def _search_recipes(options: TuneOptions, space: Space) -> Ranking:
    recipe = load_recipe(space.command, str(options.recipe or default_recipe(options.data)))
    chosen = {name: getattr(options, name) for name in ("method", "head", "protocol") if getattr(options, name)}
    recipe = changed_recipe(recipe, chosen, "tune")
    start, data = start_of(options, recipe), locate(str(options.data or DEMO))
    trials = (changed_recipe(recipe, values, "The search space") for values in space.extremes())
    base = Experiment(start.applied_to(recipe) if start else recipe, data, start, teacher_of(options, data, trials))
    search, identity = Search(space, base, options.steps, Location("")), base.identity
    search.check()
    naming: dict[str, Any] = {"data fingerprint": identity.data, "steps of a trial": options.steps}
    naming["groups of a step"] = recipe.groups_per_step or options.workers or 1  # All trials must have the same.
    if base.origin:
        naming["initial weights" if start else "teacher's weights"] = base.origin["weights"]
    if code := search.code():
        naming["code of its trials"] = code
    search = replace(search, root=_claimed(options, space, naming | identity.unusual_fields, identity.described()))
    with exclusive(search.root):
        order, best = ranked(search_run(search, options)), search.root / "best.toml"
        best.write(recipe_file(winner := search.recipe(order[0].entry.values)))
    command = ["fsldist", space.command, "--data", str(base.data.root), "--recipe", str(best)]
    if start:
        command += ["--init", start.origin["run"], "--network", start.origin["network"]]
    if base.teacher and method_of(winner).needs_teacher:
        command += ["--teacher", base.teacher.origin["teacher"]]
    return Ranking(as_rows(order), table(order), search.root, best, shlex.join(command))


def _search_heads(options: TuneOptions, space: Space, model: Provenance) -> Ranking:
    recipe = model.record.as_recipe(requested=True) if model.record else model.recipe
    source = str(model.run.root) if model.run else model.source
    entries = [Entry(number, space.propose(number), ended=True) for number in range(space.count())]
    heads = heads_for([entry.values for entry in entries], model.head(text_of(options.head)))
    sampler = sampler_of(model.split("val"), replace(recipe.val_protocol, name=options.protocol or recipe.protocol))
    naming = {"run": source, "val fingerprint": sampler.split.fingerprint}
    chosen = {"head": options.head, "protocol": options.protocol}
    root = _claimed(options, space, naming | {name: value for name, value in chosen.items() if value}, {})
    with exclusive(root):
        tasks = [model.task(head, sampler) for head in heads]
        scoring = Scoring(model, model.networks(), tasks, usual_episodes(sampler, recipe.val_episodes))
        (results,) = evaluate_runs([scoring], options.actors)
        order = ranked(Outcome(entry, result, True) for entry, result in zip(entries, results, strict=True))
        head, best = heads[order[0].entry.number], None
        if model.run and (head.kind.trainable or not recipe.trained_head):
            (best := root / "best.toml").write(recipe_file(head.in_recipe(recipe)))
    command = ["fsldist", "evaluate", source, "--head", head.text(model.head())]
    command += ["--data", str(options.data)] if options.data else []
    command += ["--protocol", options.protocol] if options.protocol else []
    return Ranking(as_rows(order), table(order), root, best, shlex.join(command))


@taking(StudyOptions)
def study(options: StudyOptions) -> list[Row]:
    """Trains the runs that a table needs, each once, and returns its rows. The same call resumes."""
    figure = output_file(str(options.figure)) if options.figure else None
    if figure:
        require("matplotlib", "figures", "--figure")
        if figure.suffix.lower() not in (".png", ".pdf", ".svg"):
            raise UserError(f"--figure must end in .png, .pdf or .svg, unlike {options.figure}.")
        if not options.replace:
            check_figure(figure)
    plan = load_study(str(options.study))
    plan = replace(
        plan, shots=tuple(dict.fromkeys(options.shots or plan.shots)), protocol=options.protocol or plan.protocol
    )
    if (options.test_data or plan.test_data) and len(options.data) > 1:
        raise UserError("With other data to test on, give one --data to train on.")
    by_training_data = [_grids(options, plan, name) for name in dict.fromkeys(map(str, options.data))]
    grids = [grid for its_grids in by_training_data for grid in its_grids]
    for grid in grids:
        grid.check()
    if first_stage := {run: each for grid in grids for run, each in grid.pretraining_runs().items()}:
        train_runs(first_stage, options)
    train_runs({run: each for grid in grids for run, each in grid.scored_runs().items()}, options)
    rows = [
        row | {"study": plan.title, "trained_on": its_grids[0].data.description.title}
        for its_grids in by_training_data
        for row in joined_rows([_rows(grid, options) for grid in its_grids])
    ]
    if figure:
        if not options.replace:
            check_figure(figure)  # Again, as training takes hours.
        from fsldist.figures.accuracy import study_chart  # Late, as it needs the extra.

        chart = study_chart(rows, plan.title)
        output_location(figure).write(chart.encoded(figure.suffix[1:].lower(), creator=STUDY_MARK))
    return rows


def _grids(options: StudyOptions, plan: Study, data_name: str) -> list[Grid]:
    """One for each test set. They share their runs."""
    names: dict[str, str] = {plan.command: str(options.recipe or default_recipe(data_name))}
    if plan.command == "metatrain" and any(row.pretrain is not None for row in plan.row):
        usual = names[plan.command] if names[plan.command] in SHIPPED["pretrain"] else default_recipe(data_name)
        names["pretrain"] = str(options.pretrain_recipe or usual)
    elif options.pretrain_recipe:
        raise UserError("--pretrain-recipe is for a study of metatrain in which a row has a `pretrain` stage.")
    recipes = {command: load_recipe(command, name) for command, name in names.items()}
    recipes = {command: replace(each, steps=options.steps or each.steps) for command, each in recipes.items()}
    data, others = (
        locate(data_name),
        options.test_data or ([plan.test_data] if plan.test_data and data_name != DEMO else []),
    )
    start_of(options, recipes[plan.command])  # Refuses what cannot be started from.
    grid = Grid(
        study=plan,
        recipes=recipes,
        recipe_names={command: Path(name).stem for command, name in names.items()},
        data=data,
        scored_data=data,
        seeds=options.seeds,
        folder=output_location(str(options.out) if options.out else home() / "runs"),
        init=Provenance(str(options.init)) if options.init else None,
        init_network=options.network,
        teacher=teacher_of(options, data, (row.recipe(recipes[plan.command], 0) for row in plan.row)),
    )
    return [replace(grid, scored_data=locate(name)) for name in dict.fromkeys(map(str, others))] or [grid]


def _rows(grid: Grid, options: StudyOptions) -> list[Row]:
    contenders, recipe = grid.contenders(), grid.recipes[grid.study.command]
    if grid.study.costs:
        costs = {c.name: cost(c.seeds[0].model(c.seeds[0].networks(c.network))) for c in contenders}
        contenders = [replace(contender, more=contender.more | costs[contender.name]) for contender in contenders]
    usual = usual_episodes(contenders[0].sampler, recipe.test_episodes or type(recipe).test_episodes)
    return score_contest(contenders, options.episodes or usual, options.actors)
