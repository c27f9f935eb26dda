"""From the features of photos to all that a classifier stores."""

import torch
from torch import Tensor

from fsldist.common.errors import UserError
from fsldist.common.hardware import default_device
from fsldist.common.messages import say
from fsldist.evaluation.head_choice import HEADS, HeadChoice
from fsldist.evaluation.model import Model
from fsldist.evaluation.provenance import Provenance
from fsldist.inference.blend.head import AUTO, BlendChoice
from fsldist.inference.blending import chosen_blend
from fsldist.inference.decision import hold_out
from fsldist.inference.fitted_head import FittedHead
from fsldist.inference.photos import Reading
from fsldist.inference.scenes import find_scenes
from fsldist.inference.stored import Contents
from fsldist.inference.support import Embedded, Support
from fsldist.inference.trials import Trials
from fsldist.settings.arguments import parse_choice


def choose_head(model: Model, text: str | None, own: HeadChoice | None = None) -> HeadChoice:
    """own: the head that the model was trained through or, in an update, that the classifier has."""
    name, given = parse_choice(text or "")
    keeps_blend = isinstance(own, BlendChoice) and not name
    name = name or (own.name if own else "")
    if not name or keeps_blend or (name == AUTO and AUTO not in HEADS.names()):  # A user's own may have that name.
        if given:
            raise UserError(f"The {AUTO} head chooses its own settings, and takes no {next(iter(given))}.")
        return BlendChoice()
    if own and own.name == name and not isinstance(own, BlendChoice):
        head = own.changed(**given)
    else:
        head = _for_photos(HeadChoice(name)).changed(**given)
    if head.centre or head.crops > 1 or head.support_copies:
        raise UserError("A classifier has no centring, crops or augmented copies. They are for `evaluate`.")
    if head.uses_images:
        raise UserError(f"The {head.name} head takes images, and a classifier keeps only its photos' features.")
    if model.head(head).transductive:
        raise UserError(f"The {head.name} head is transductive: an image's answer would depend on the others sent.")
    return head


def trained_head(provenance: Provenance, text: str | None) -> HeadChoice | None:
    """Of an episodic run: the head that it was trained through, or the named one with the settings that they share."""
    name = parse_choice(text or "")[0]
    if not provenance.recipe.trained_head or (name == AUTO and AUTO not in HEADS.names()):
        return None
    return _for_photos(provenance.head(name))


def _for_photos(head: HeadChoice) -> HeadChoice:
    """With the settings that suit a user's photos. No query may sway another's answer."""
    return head.changed(**head.kind.classifier_settings, inductive=head.takes("inductive") or None)


def support_and_scenes(photos: Embedded, local: bool, distinct_photos: bool) -> tuple[Support, Tensor]:
    support = Support.of(photos, local)
    if copies := len(photos) - len(support.members):
        say(f"{copies} photo(s) are in their class already, and count once.")
    return support, torch.arange(len(support.members)) if distinct_photos else find_scenes(support)


@torch.no_grad()
def fitted(
    model: Model, reading: Reading, choice: HeadChoice, support: Support, scenes: Tensor, distinct_photos: bool
) -> Contents:
    trials = Trials(support, scenes, default_device())
    if isinstance(choice, BlendChoice):
        choice = chosen_blend(trials)
    head, conditioned = model.head(choice).to(default_device()), {}
    held_out = hold_out(head, trials)
    whole = FittedHead.on(head, trials.features, trials.labels)
    if not support.local:
        conditioned = {
            name: t.cpu().clone() for name, t in (whole.state | {"class directions": whole.directions}).items()
        }
    return Contents(model, reading, choice, support, held_out, conditioned, distinct_photos)
