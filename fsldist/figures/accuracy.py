"""Accuracy over k, and over the rows of a study: each paper's Fig. 6."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from fsldist.common.tables import Table
from fsldist.comparison.paired import Row
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import evaluate
from fsldist.evaluation.statistics import mean_and_ci95, with_interval
from fsldist.evaluation.trial import Trial
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, short, styled

KS = (1, 3, 5, 7)
EPISODES = 200


@styled()
def k(exhibit: Exhibit) -> Picture | None:
    """On val, since someone will choose k by it."""
    trained, own = exhibit.trained, exhibit.sampler
    if "val" not in trained.dataset.splits:
        return None
    shots, episodes = trained.recipe.validation_shots, min(EPISODES, exhibit.episodes)
    sampler = EpisodeSampler(trained.split("val"), exhibit.shown.ways, shots, own.queries, own.seed)
    ks = [k for k in KS if k <= shots * exhibit.model.feature_shape(local=True)[0]]
    trials = [Trial(exhibit.head.changed(name, k=k), sampler) for name in ("watf", "dn4") for k in ks]
    results = evaluate(exhibit.model, trials, episodes, Pool())
    figure, rows = Figure((5, 3.2)), []
    axes = figure.subplots()
    for name, of_head, offset in (("WATF", results[: len(ks)], -0.05), ("DN4", results[len(ks) :], 0.05)):
        label = name + " (transductive)" * of_head[0].conditions.transductive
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
        axes.set(title=f"{short(row['data'], 30)}, {row['shots']}-shot", xlabel=f"{row['split']} accuracy, %")
    transductive = {row["name"] for row in rows if row["transductive"]}
    labels = [short(name, 40) + " (transductive)" * (name in transductive) for name in names]
    panels[0, 0].set(yticks=range(len(names)), yticklabels=labels, ylim=(len(names) - 0.5, -0.5))
    figure.suptitle(title)
    return Picture(figure, f"{title}, with 95% intervals over episodes.")
