"""What a second worker or actor gains, and what validation and a search cost. Each needs Ray and two cores."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.measuring import Row, once
from benchmarks.programs import fsldist
from benchmarks.setting import Setting
from benchmarks.training import our_rate
from fsldist.data.sampling import EpisodeSampler
from fsldist.evaluation.episodes import Task
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.scoring import evaluate
from fsldist.runtime.cluster import Cluster
from fsldist.runtime.resources import Allocation
from fsldist.settings.recipe import MetatrainRecipe, PretrainRecipe
from fsldist.training.recipes import architectures_of

TRIALS = (2, 6)
CONVOLVING = """
import torch
torch.set_num_threads(1)
layer, images = torch.nn.Conv2d(64, 64, 3).requires_grad_(False), torch.randn(256, 64, 32, 32)
while True:
    layer(images).relu()
"""


def scaling(setting: Setting) -> Iterator[Row]:
    recipe = PretrainRecipe(width=setting.width)
    with Cluster() as cluster:
        cluster.start()
        one, two = (our_rate(setting, setting.dataset, recipe, 65, Allocation(count, 1))[0] for count in (1, 2))
        yield Row("pretraining, 2 workers against 1", one, two, "images/s", "one core each")
        validated = replace(recipe, validations=8)
        with_validation = our_rate(setting, setting.dataset, validated, 65, Allocation(1, 1), Allocation(1, 1))[0]
        yield Row(
            "1 worker, with validation against without", one, with_validation, "images/s", "the actor is always busy"
        )
        with _unrelated_work():
            with_neighbour = our_rate(setting, setting.dataset, recipe, 65, Allocation(1, 1))[0]
        yield Row("1 worker, with unrelated work against without", one, with_neighbour, "images/s", "on the other core")

        (architecture,) = architectures_of(MetatrainRecipe(backbone="conv4"), 84).values()
        weights = {name: tensor.numpy() for name, tensor in architecture.build().state_dict().items()}
        model = Model({"backbone": architecture}, {"backbone": weights}, 84, 0)
        tasks = [Task(HeadChoice("watf"), EpisodeSampler(setting.large_images.split("train"), 5, 5, 15, 0))]
        one, two = (_actor_rate(model, tasks, actors) for actors in (1, 2))
        yield Row("WATF episodes, 2 actors against 1", one, two, "episodes/s", "one core each")


@contextlib.contextmanager
def _unrelated_work() -> Iterator[None]:
    """The control for validation: cores share caches, memory and power, whatever the other one runs."""
    with subprocess.Popen([sys.executable, "-c", CONVOLVING]) as process:
        try:
            yield
        finally:
            process.kill()


def _actor_rate(model: Model, tasks: list[Task], actors: int, episodes: int = 80) -> float:
    with Cluster() as cluster:
        pool = cluster.pool(Allocation(actors, 1))
        evaluate(model, tasks, 10, pool)  # Enough that every actor loads its kernel.
        return episodes / once(lambda: evaluate(model, tasks, episodes, pool))


def search(setting: Setting) -> Iterator[Row]:
    """Trials of one step, so that all of their time is overhead."""
    (space := setting.scratch / "space.toml").write_text(f"asha = false\n[space]\nseed = {list(range(max(TRIALS)))}")
    (recipe := setting.scratch / "recipe.toml").write_text('base = "demo"\nval_episodes = 1')
    arguments = [space, "--data", setting.dataset.root, "--recipe", recipe, "--steps", 1]

    def seconds(trials: int) -> float:
        return fsldist("tune", *arguments, "--trials", trials, "--out", setting.fresh()).seconds

    few, many = map(seconds, TRIALS)
    each = (many - few) / (TRIALS[1] - TRIALS[0])
    yield Row(f"a search of {TRIALS[1]} empty trials against {TRIALS[0]}", few, many, "s", f"{each:.1f} s more a trial")
