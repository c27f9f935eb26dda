"""The page of a report on runs."""

from collections.abc import Sequence
from dataclasses import asdict

from fsldist.common.tables import Table
from fsldist.evaluation.provenance import Provenance, without_folders
from fsldist.figures.picture import Picture
from fsldist.figures.templates import rendered
from fsldist.training.recipes import without_effect


def settings(experiments: dict[str, list[Provenance]]) -> Table:
    """No path is among them, since a report is passed on and a URI may hold a key."""
    columns: list[dict[str, object]] = []
    for seeds in experiments.values():
        recipe, record = seeds[0].recipe, seeds[0].record
        if not record:
            columns.append({"backbone": seeds[0].title()})
            continue
        idle = without_effect(recipe)
        used = {key: value for key, value in asdict(recipe).items() if key not in idle}
        used["backbone"] = without_folders(recipe.backbone)
        facts = {"command": record.command, "trained on": record.data_name, "data fingerprint": record.data_fingerprint}
        seed = ", ".join(str(run.recipe.seed) for run in seeds)
        columns.append(facts | {"pixels": record.size} | used | {"seed": seed} | record.versions)
    keys = dict.fromkeys(key for column in columns for key in column)
    return Table("Settings", ["", *experiments], [[key, *(str(c.get(key, "")) for c in columns)] for key in keys])


def page(
    results: Sequence[Table],
    together: dict[str, Picture],
    experiments: dict[str, list[Provenance]],
    pictures: dict[str, dict[str, Picture]],
) -> str:
    """together: the figures of all runs. pictures: those of each."""
    return rendered("page.html", results=results, together=together, settings=settings(experiments), pictures=pictures)
