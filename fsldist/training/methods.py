"""From a recipe to the two things in which training methods differ: the sampler and the objective."""

import torch

from fsldist.common.randomness import derived_seed
from fsldist.data.manifest import Split
from fsldist.data.sampling import BatchSampler, EpisodeSampler, Sampler
from fsldist.models.architecture import Architecture
from fsldist.training.config import MetatrainRecipe, PretrainRecipe, Recipe
from fsldist.training.episodic import EpisodicObjective
from fsldist.training.fusion import FusionObjective
from fsldist.training.objective import Objective


def build_method(recipe: Recipe, networks: dict[str, Architecture], split: Split) -> tuple[Sampler, Objective]:
    torch.default_generator.manual_seed(derived_seed(recipe.seed, "weights"))
    if isinstance(recipe, MetatrainRecipe):
        episodes = EpisodeSampler(split, recipe.ways, recipe.shots, recipe.queries, recipe.seed)
        return episodes, EpisodicObjective(networks, recipe)
    assert isinstance(recipe, PretrainRecipe)
    batches = BatchSampler(split, recipe.batch_size, recipe.seed)
    return batches, FusionObjective(networks, len(split.classes), split.data.size, recipe)
