"""The end of a search: its ranked table, whether the leaders differ, and the best recipe."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

import tomli_w

from fsldist.common.errors import UserError, listing
from fsldist.common.tables import Table, with_interval
from fsldist.evaluation.statistics import mean_and_ci95
from fsldist.search.search import Outcome
from fsldist.search.space import Values
from fsldist.settings.recipe import Recipe, protocol_text, shots_text
from fsldist.training.recipes import without_effect


def shown(values: Values) -> str:
    return ", ".join(f"{name} = {json.dumps(value)}" for name, value in values.items())


def ranked(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Trials that were trained to the end come first: a stopped one's score is of fewer steps."""
    order = sorted(outcomes, key=lambda outcome: (not outcome.finished, -outcome.accuracy, outcome.entry.number))
    if not order[0].finished:
        raise UserError(f"No trial finished:{listing(f'{shown(o.entry.values)}: {o.entry.error}' for o in order)}")
    return order


def as_rows(order: list[Outcome]) -> list[dict[str, Any]]:
    rows = []
    for outcome in order:
        accuracy, ci95 = mean_and_ci95(100 * outcome.best.accuracies) if outcome.best else (None, None)
        trial = {"trial": outcome.entry.number, "values": outcome.entry.values, "accuracy": accuracy, "ci95": ci95}
        if outcome.best and outcome.best.aurocs is not None:
            trial["auroc"], trial["auroc_ci95"] = mean_and_ci95(100 * outcome.best.aurocs)
        rows.append(trial | {"finished": outcome.finished, "error": outcome.entry.error})
    return rows


def table(order: list[Outcome]) -> str:
    leader = order[0].best
    assert leader
    rows, level = [], []
    for outcome in order:
        entry, best = outcome.entry, outcome.best
        notes = ["transductive"] if best and best.conditions.transductive else []
        if best and best.aurocs is not None:
            notes.append(f"AUROC {with_interval(*mean_and_ci95(100 * best.aurocs))}")
        behind = ""
        if not (outcome.finished and best):
            notes.append(f"failed: {entry.error}" if entry.error else "stopped early")
        elif outcome is not order[0]:
            differences = 100 * (best.accuracies - leader.accuracies)  # Paired: the episodes are the same.
            mean, ci95 = mean_and_ci95(differences)
            behind = with_interval(mean, ci95, "+")
            level += [str(entry.number)] if ci95 is None or abs(mean) <= ci95 else []
        accuracy = with_interval(*mean_and_ci95(100 * best.accuracies)) if best else ""
        rows.append((str(entry.number), accuracy, behind, shown(entry.values), ", ".join(notes)))

    conditions, leading = leader.conditions, order[0].entry.number
    kind = f"{protocol_text(conditions.protocol, conditions.ways, conditions.queries)}, {shots_text(conditions.shots)}"
    title = f"{conditions.data}, {conditions.episodes:,} val episodes, {kind}"
    notes = [f"Trial {leading} cannot be told apart from {', '.join(level)} on these episodes."] if level else []
    notes.append("The 95% intervals cover the episodes, and not the training seed.")
    return Table(title, ("trial", "val accuracy", "against the first", "values", ""), rows, notes).terminal()


def recipe_file(recipe: Recipe) -> bytes:
    """Every field, so that the file means the same if a shipped recipe changes."""
    idle = without_effect(recipe)
    fields = {
        name: "none" if value is None else value
        for name, value in dataclasses.asdict(recipe).items()
        if name not in idle
    }
    return f"# For `fsldist {recipe.command} --recipe`.\n{tomli_w.dumps(fields)}".encode()
