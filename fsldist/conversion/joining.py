"""Several runs as one, which has the networks of all and has seen the classes of all."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fsldist.common.errors import UserError, listing
from fsldist.common.hashing import fingerprint
from fsldist.conversion.writing import record_of, write_run
from fsldist.evaluation.model import Model, as_tensors, digest_of
from fsldist.evaluation.provenance import Provenance
from fsldist.runs.checkpoints import is_finished
from fsldist.runs.identity import Identity
from fsldist.runs.run import Record, Run
from fsldist.settings.recipe import PretrainRecipe

MOST_NETWORKS = 64


def join_runs(sources: Sequence[Provenance], run: Run) -> None:
    records = list(map(_finished_record, sources))
    if not (len(sources) > 1 and sum(len(record.networks) for record in records) <= MOST_NETWORKS):
        raise UserError(f"Give two different runs or more, with at most {MOST_NETWORKS} networks in all.")
    models = [source.model() for source in sources]
    if any(model.transform != models[0].transform for model in models):
        views = [f"{source.source}: {model.transform}" for source, model in zip(sources, models, strict=True)]
        raise UserError(f"Joined networks get the same pixels, and these runs differ in size or crop:{listing(views)}")
    joined = _joined(models)

    identities = [Identity.of(record, requested=False) for record in records]
    origin = {
        "weights": digest_of(*joined.weights.values()),
        "network": "all",
        "experiment": fingerprint([each.experiment for each in identities]),
        "seeds": " + ".join(each.seeds for each in identities),
    }
    first, classes = records[0].as_recipe(), [source.training_classes() for source in sources]
    val = first.val_protocol
    scoring = PretrainRecipe(
        steps=1,
        precision="fp32" if any(model.precision == "fp32" for model in models) else "auto",
        protocol=first.protocol,
        ways=val.ways,
        queries=val.queries,
        val_shots=val.shots,
        val_episodes=first.val_episodes,
        test_episodes=first.test_episodes,
    )
    record = replace(
        record_of(scoring, joined.networks, joined.size, origin),
        training_classes={name: mark for each in classes for name, mark in each.marks.items()},
        training_images=list(
            {images.hashes[0]: images.as_text() for each in classes for images in each.images}.values()
        ),
    )
    if own := next((each for each in records if each.data), None):
        record = replace(record, data=own.data, data_name=own.data_name, data_fingerprint=own.data_fingerprint)
    write_run(run, record, {name: as_tensors(weights) for name, weights in joined.weights.items()})


def _finished_record(source: Provenance) -> Record:
    if not (source.run and source.record and is_finished(source.run)):
        raise UserError(f"{source.source} is not a finished run.")
    return source.record


def _joined(models: Sequence[Model]) -> Model:
    """Networks of one name are numbered, as within a run: local, local2, local3."""
    joined, count = Model({}, {}, models[0].size, 1), Counter[str]()
    for model in models:
        for name in model.networks:
            count[kind := name.rstrip("0123456789")] += 1
            new_name = f"{kind}{count[kind]}" if count[kind] > 1 else kind
            joined.networks[new_name], joined.weights[new_name] = model.networks[name], model.weights[name]
    return joined
