"""Scoring models on episodes: one alone, several side by side, and as a report."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from fsldist.api.arguments import taking, text_of
from fsldist.common.errors import UserError, listing, require
from fsldist.common.messages import say
from fsldist.common.storage import output_file
from fsldist.common.tables import Format
from fsldist.comparison.contest import Contender, Row, by_experiment, run_contest
from fsldist.comparison.layout import joined_rows, render
from fsldist.data.protocols import samplers_of, usual_episodes
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.feature_file import FeatureFile, open_source
from fsldist.evaluation.provenance import Provenance, Scoring
from fsldist.evaluation.statistics import summary
from fsldist.figures.outputs import ReportFiles
from fsldist.runtime.evaluate_run import evaluate_runs
from fsldist.settings.options import CompareOptions, EpisodeOptions, EvaluateOptions, ReportOptions, SourceOptions
from fsldist.settings.recipe import DECIDED_BY_PROTOCOL, Protocol

OF_A_CLASSIFIER = ("photos", "skip_fitted", "out", "replace", *(field.name for field in fields(SourceOptions)))


@taking(EvaluateOptions)
def evaluate(options: EvaluateOptions) -> list[Row]:
    """Scores a run's chosen checkpoint. There is a row for each data set and number of shots."""
    changes = {name: getattr(options, name) for name in ("c", "k", "crops", "support_copies")}
    flags = {name: True for name in ("inductive", "centre") if getattr(options, name)}
    scorings = []
    for data in _test_sets(options):
        model = _open(str(options.run), data, options)
        networks, head = model.networks(options.network), model.head(text_of(options.head), **changes, **flags)
        samplers = _samplers(options, model, _left_out(options, [model]))
        episodes = options.episodes or usual_episodes(samplers[0], model.test_episodes)
        scorings.append(Scoring(model, networks, [model.task(head, sampler) for sampler in samplers], episodes))
    return joined_rows([list(map(summary, results)) for results in evaluate_runs(scorings, options.actors)])


@taking(CompareOptions)
def compare(options: CompareOptions) -> list[Row]:
    """Scores runs or heads on the very same episodes, each against the first."""
    if len(options.runs) * len(options.networks) * max(1, len(options.heads)) * len(_test_sets(options)) < 2:
        raise UserError("Give two runs or more, or several --heads, --networks or --data.")
    contests = [_contenders(options, _experiments(options, data)) for data in _test_sets(options)]
    return joined_rows([_rows(options, contenders) for contenders in contests])


def table(rows: Sequence[Row], format: Format = "terminal") -> str:
    """The rows of `compare` or `study`, as the commands print them."""
    return render(rows, format)


@taking(ReportOptions)
def report(options: ReportOptions) -> Path:
    """Writes one HTML page of runs' results, figures and settings, or of a classifier's score. Returns its path."""
    for module in ("matplotlib", "sklearn", "jinja2"):
        require(module, "figures", "A report")
    if not (page := str(options.out)).lower().endswith(".html") or "://" in page:
        raise UserError(f"--out must be a local file that ends in .html, unlike {page}.")
    out = ReportFiles(output_file(page), output_file(f"{page[:-5]}-files"))
    if not options.replace:
        out.check()
    content, files = _of_a_classifier(options) if options.photos else _of_runs(options)
    if not options.replace:
        out.check()  # Again, as drawing takes minutes.
    out.write(content, files)
    return out.page


def _of_a_classifier(options: ReportOptions) -> tuple[bytes, dict[str, bytes]]:
    from fsldist.api.classifying import score  # Late, as the other commands here need neither.
    from fsldist.figures.score_page import score_files

    of_runs = ReportOptions(runs=options.runs, **{name: getattr(options, name) for name in OF_A_CLASSIFIER})
    if len(options.runs) > 1 or any(
        _listed(value) != _listed(vars(of_runs)[name]) for name, value in vars(options).items()
    ):
        raise UserError("With --photos, give one classifier's file. The options of runs and episodes do not apply.")
    (file,) = options.runs
    reading = {name: getattr(options, name) for name in OF_A_CLASSIFIER if name not in ("out", "replace")}
    return score_files(Path(file).name, score(file, **reading))


def _listed(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def _of_runs(options: ReportOptions) -> tuple[bytes, dict[str, bytes]]:
    for source in map(Path, options.runs):
        if source.is_file() and source.suffix == ".fsl":
            raise UserError(f"A report on the classifier {source} needs labelled photos. Name them with --photos.")
    experiments, *on_other_data = (_experiments(options, data) for data in _test_sets(options))
    if any(isinstance(seeds[0], FeatureFile) for seeds in experiments.values()):
        raise UserError("A report draws images, which a file of features lacks. Use `compare`.")
    contenders = _contenders(options, experiments)
    if on_other_data:
        contests = [contenders, *(_contenders(options, each) for each in on_other_data)]
        groups = [joined_rows([_rows(options, contest) for contest in contests])]
    else:  # Runs on different data share a report, though not a table.
        on_data = defaultdict(list)
        for each in contenders:
            sampler, size = each.sampler, each.seeds[0].input_size
            on_data[sampler.split.fingerprint, size, sampler.protocol, sampler.ways, sampler.queries].append(each)
        groups = [_rows(options, group) for group in on_data.values()]

    from fsldist.figures.gallery import report_files  # Late, as it needs the extra.

    return report_files(experiments, contenders, groups, options.figures, options.episodes)


def score_contest(contenders: Sequence[Contender], episodes: int, actors: int | None) -> list[Row]:
    return run_contest(contenders, episodes, lambda scorings: evaluate_runs(scorings, actors, reuse=True))


def _test_sets(options: EpisodeOptions) -> list[str | None]:
    return list(dict.fromkeys(map(str, options.data))) if options.data else [None]


def _open(source: str, data: str | None, options: EpisodeOptions) -> Provenance:
    return replace(open_source(source, data, options.size), precision=options.precision)


def _left_out(options: EpisodeOptions, models: Sequence[Provenance]) -> frozenset[str]:
    """The same for all models, so that their episodes pair."""
    if not options.skip_seen_classes:
        return frozenset()
    if options.allow_seen_classes:
        raise UserError("Give --skip-seen-classes or --allow-seen-classes, not both.")
    seen = frozenset(name for model in models for name in model.seen_classes(options.split))
    say(f"Leaving out {len(seen):,} seen classes.{listing(map(repr, sorted(seen)))}")
    return seen


def _samplers(options: EpisodeOptions, model: Provenance, left_out: frozenset[str]) -> list[EpisodeSampler]:
    split, own = (
        model.split(options.split, options.allow_seen_classes or options.skip_seen_classes),
        model.recipe.val_protocol,
    )
    if left_out:
        split = replace(split, left_out=left_out.intersection(split.classes))
    name = options.protocol or own.name
    for option in DECIDED_BY_PROTOCOL.get(name, ()):
        if getattr(options, option):
            raise UserError(f"--{option} would have no effect, since the {name} protocol decides that.")
    ways, queries = options.ways or own.ways, options.queries or own.queries
    return samplers_of(split, (Protocol(ways, shots, queries, options.seed, name) for shots in options.shots or (1, 5)))


def _experiments(options: CompareOptions, data: str | None) -> dict[str, list[Provenance]]:
    return by_experiment([_open(str(source), data, options) for source in options.runs])


def _contenders(options: CompareOptions, experiments: dict[str, list[Provenance]]) -> list[Contender]:
    left_out = _left_out(options, [seeds[0] for seeds in experiments.values()])
    samplers = {name: _samplers(options, seeds[0], left_out) for name, seeds in experiments.items()}
    heads = [str(head) for head in options.heads] or [""]
    found = []
    for (name, seeds), network, text in itertools.product(experiments.items(), options.networks, heads):
        # A row is named by what tells it from the others.
        parts = [name if len(experiments) > 1 else "", network if list(options.networks) != ["both"] else "", text]
        seeds[0].networks(network)
        row, head = ", ".join(filter(None, parts)) or name, seeds[0].head(text)
        found += [Contender(row, seeds, network, head, sampler) for sampler in samplers[name]]
    return found


def _rows(options: CompareOptions, contenders: Sequence[Contender]) -> list[Row]:
    episodes = options.episodes or max(usual_episodes(each.sampler, each.seeds[0].test_episodes) for each in contenders)
    return score_contest(contenders, episodes, options.actors)
