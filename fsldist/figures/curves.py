"""A run's losses and val accuracy over its steps: the WATF paper's Fig. 4."""

from matplotlib.figure import Figure

from fsldist.evaluation.provenance import Provenance
from fsldist.evaluation.statistics import mean_and_ci95
from fsldist.figures.exhibit import Exhibit
from fsldist.figures.picture import Picture, short, styled
from fsldist.runs.board import read_scalars
from fsldist.runs.results import VALIDATION, load_results


@styled()
def curves(exhibit: Exhibit) -> Picture | None:
    if not (run := exhibit.provenance.run):
        return None
    scalars, validations = read_scalars(run.tensorboard / "train"), load_results(run, VALIDATION)
    losses = {tag: points for tag, points in scalars.items() if tag.endswith("loss")}
    if len(losses) > 1:  # The terms say more than their sum.
        del losses["train/loss"]
    figure = Figure((10, 3.2))
    training, val_loss, val_accuracy = figure.subplots(1, 3, width_ratios=(1.3, 1, 1))
    terms, networks = (list(dict.fromkeys(tag.split("/")[part] for tag in losses)) for part in (1, 0))
    for tag, points in losses.items():
        network, term = tag.split("/")
        style = {"color": f"C{terms.index(term)}", "linestyle": ("-", "--", ":")[networks.index(network) % 3]}
        training.plot(*zip(*points, strict=True), label=f"{network} {term.removesuffix('_loss')}", **style)
    if len(losses) > 1:
        figure.legend(loc="outside left center", fontsize=8)
    if with_loss := [(r.conditions.step, r.losses.mean()) for r in validations if r.losses is not None]:
        val_loss.plot(*zip(*with_loss, strict=True), "o-", markersize=3)
    else:
        val_loss.text(0.5, 0.5, "not recorded", ha="center")
    if scores := [(r.conditions.step, *mean_and_ci95(100 * r.accuracies)) for r in validations]:
        steps, means, intervals = zip(*scores, strict=True)
        val_accuracy.errorbar(steps, means, [interval or 0 for interval in intervals], fmt="o-", markersize=3)
    val_accuracy.axvline(exhibit.model.step, color="grey", linestyle=":")
    for axes, title in ((training, "training loss"), (val_loss, "val loss"), (val_accuracy, "val accuracy, %")):
        axes.set(title=title, xlabel="step")
    return Picture(
        figure,
        "The training loss, with each term before weighting; and the head's cross-entropy and accuracy on the val "
        "episodes. The dotted line is the chosen checkpoint. Test has no curve, as it is scored only at the end.",
    )


@styled()
def overlaid(experiments: dict[str, list[Provenance]]) -> Picture | None:
    """Of several runs. The seeds of one experiment share a colour."""
    runs = {
        name: [seed.run for seed in seeds if seed.run and seed.run.tensorboard.exists()]
        for name, seeds in experiments.items()
    }
    if sum(map(len, runs.values())) < 2:
        return None
    figure = Figure((10, 3.4))
    training, val_accuracy = figure.subplots(1, 2)
    handles, names = [], []
    for number, (name, seeds) in enumerate((name, seeds) for name, seeds in runs.items() if seeds):
        style = {"color": f"C{number}", "linestyle": ("-", "--", ":")[number // 10 % 3]}
        for run in seeds:
            losses = read_scalars(run.tensorboard / "train").get("train/loss", [])
            scores = [(each.conditions.step, 100 * each.accuracies.mean()) for each in load_results(run, VALIDATION)]
            (line,) = training.plot([step for step, _ in losses], [loss for _, loss in losses], **style)
            val_accuracy.plot(
                [step for step, _ in scores], [score for _, score in scores], marker="o", markersize=3, **style
            )
        handles.append(line)
        names.append(short(name, 36))
    figure.legend(handles, names, loc="outside right center", fontsize=8)
    for axes, title in ((training, "training loss"), (val_accuracy, "val accuracy, %")):
        axes.set(title=title, xlabel="step")
    return Picture(
        figure,
        "All runs together, with a line for each seed. Each has its own loss and its own val episodes, so compare only "
        "those that share them.",
    )
