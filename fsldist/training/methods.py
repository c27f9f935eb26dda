"""From a recipe to the two things in which training methods differ: the sampler and the objective."""

import torch

from fsldist.common.randomness import derived_seed
from fsldist.data.manifest import Split
from fsldist.data.sampling import BatchSampler, Sampler
from fsldist.models.architecture import Architecture
from fsldist.training.config import PretrainRecipe, Recipe
from fsldist.training.fusion import FusionObjective
from fsldist.training.objective import Objective


def build_method(
    recipe: Recipe, networks: dict[str, Architecture], split: Split
) -> tuple[Sampler, Objective]:
    torch.default_generator.manual_seed(derived_seed(recipe.seed, "weights"))
    assert isinstance(recipe, PretrainRecipe)
    return BatchSampler(split, recipe.batch_size, recipe.seed), FusionObjective(
        networks, len(split.classes), recipe
    )
