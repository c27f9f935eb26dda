"""The episodes on which a recipe is validated and tested."""

from fsldist.common.errors import UserError
from fsldist.data.manifest import Dataset
from fsldist.data.protocols import sampler_of, samplers_of
from fsldist.data.sampling import EpisodeSampler
from fsldist.settings.recipe import Recipe


def val_episodes(recipe: Recipe, data: Dataset) -> EpisodeSampler | None:
    if not recipe.validations:
        return None
    if "val" not in data.splits:
        raise UserError(
            f"{data.root} has no val split on which to choose a checkpoint. "
            "Prepare it with one, or pass --validations 0 to take the last checkpoint."
        )
    return sampler_of(data.split("val"), recipe.val_protocol)


def final_episodes(recipe: Recipe, data: Dataset) -> list[EpisodeSampler]:
    is_tested = recipe.test_episodes and "test" in data.splits
    return samplers_of(data.split("test"), recipe.test_protocols) if is_tested else []
