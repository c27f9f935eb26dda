"""The classes that are most often taken for each other."""

import numpy as np
from matplotlib.figure import Figure

from fsldist.common.tables import Table
from fsldist.evaluation.episodes import confusions
from fsldist.evaluation.pool import Pool
from fsldist.evaluation.scoring import over_episodes
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, short, styled

PAIRS = 10


@styled()
def confused(exhibit: Exhibit) -> Picture:
    sampler, task = exhibit.sampler, exhibit.provenance.task(exhibit.head, exhibit.sampler)
    (parts,) = over_episodes(confusions, exhibit.model, [task], exhibit.episodes, Pool())
    met, taken = np.sum(parts, axis=0)
    np.fill_diagonal(taken, 0)
    rates = 100 * taken / met.clip(1)
    worst = np.argsort(-rates, axis=None, kind="stable")[: min(PAIRS, np.count_nonzero(taken))]
    pairs, classes = [divmod(int(place), len(met)) for place in worst], sampler.split.classes
    figure = Figure((7, 0.9 + 0.26 * len(pairs)))
    axes = figure.subplots()
    axes.barh(range(len(pairs)), [rates[pair] for pair in pairs], color="#5b87b8")
    axes.set_yticks(range(len(pairs)), [f"{short(classes[a], 28)} → {short(classes[b], 28)}" for a, b in pairs])
    axes.set_xlabel("queries of the first class taken for the second, %")
    axes.invert_yaxis()
    what = f"{exhibit.episodes:,} {sampler} {sampler.split.name} episodes"
    rows = [[classes[a], classes[b], f"{rates[a, b]:.1f}", str(met[a, b])] for a, b in pairs]
    return Picture(
        figure,
        f"The most confused classes in {what}, with the {exhibit.head.name} head. A rate counts the episodes that "
        "have both classes.",
        Table(f"The most confused classes in {what}", ["class", "taken for", "percent", "of queries"], rows),
    )
