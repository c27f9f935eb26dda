"""Accuracy over k, and over the rows of a study: each paper's Fig. 6."""

from collections.abc import Sequence
from dataclasses import replace

from matplotlib.figure import Figure

from fsldist.common.tables import Table, with_interval
from fsldist.comparison.paired import Row
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import evaluate
from fsldist.evaluation.statistics import mean_and_ci95
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, short, styled
from fsldist.settings.recipe import shots_text

KS = (1, 3, 5, 7)
EPISODES = 200


def _labelled(name: str, transductive: bool) -> str:
    return f"{name} (transductive)" if transductive else name


@styled()
def k(exhibit: Exhibit) -> Picture | None:
    """On val, since someone will choose k by it."""
    provenance = exhibit.provenance
    if "val" not in provenance.dataset.splits:
        return None
    shots, episodes = provenance.recipe.val_protocol.shots, min(EPISODES, exhibit.episodes)
    sampler = replace(exhibit.shown, split=provenance.split("val"), shots=shots)
    ks = [k for k in KS if k <= shots * exhibit.model.feature_shape(local=True)[0]]
    tasks = [Task(exhibit.head.changed(name, k=k), sampler) for name in ("watf", "dn4") for k in ks]
    results = evaluate(exhibit.model, tasks, episodes, Pool())
    figure, rows = Figure((5, 3.2)), []
    axes = figure.subplots()
    for name, of_head, offset in (("WATF", results[: len(ks)], -0.05), ("DN4", results[len(ks) :], 0.05)):
        label = _labelled(name, of_head[0].conditions.transductive)
        scores = [mean_and_ci95(100 * result.accuracies) for result in of_head]
        places, means = [k + offset for k in ks], [mean for mean, _ in scores]
        axes.errorbar(places, means, [ci95 or 0 for _, ci95 in scores], fmt="o-", capsize=3, label=label)
        rows.append([label, *(with_interval(*score) for score in scores)])
    axes.set(xticks=ks, xlabel="k", ylabel="val accuracy, %")
    figure.legend(loc="outside upper center", ncols=2)
    what = f"{episodes} {sampler.ways}-way {shots}-shot val episodes"
    return Picture(
        figure,
        f"Accuracy against k on {what}, with 95% intervals. The networks are frozen; the study watf-k trains for each.",
        Table(f"Accuracy in percent on {what}", ["", *(f"k = {k}" for k in ks)], rows),
    )


@styled()
def study_chart(rows: Sequence[Row], title: str) -> Picture:
    data_sets, shots, names = (list(dict.fromkeys(row[key] for row in rows)) for key in ("data", "shots", "name"))
    figure = Figure((2.5 + 3 * len(shots), 0.4 + (0.9 + 0.28 * len(names)) * len(data_sets)))
    panels = figure.subplots(len(data_sets), len(shots), squeeze=False, sharey=True)
    for row in rows:
        axes = panels[data_sets.index(row["data"]), shots.index(row["shots"])]
        axes.errorbar(row["accuracy"], names.index(row["name"]), xerr=row["ci95"], fmt="oC0", capsize=3)
        axes.set(title=f"{short(row['data'], 30)}, {shots_text(row['shots'])}", xlabel=f"{row['split']} accuracy, %")
    transductive = {row["name"] for row in rows if row["transductive"]}
    labels = [_labelled(short(name, 40), name in transductive) for name in names]
    panels[0, 0].set(yticks=range(len(names)), yticklabels=labels, ylim=(len(names) - 0.5, -0.5))
    figure.suptitle(f"{title}, {rows[0]['protocol']} protocol")
    return Picture(figure, f"{title}, under the {rows[0]['protocol']} protocol, with 95% intervals over episodes.")
