"""The fields of a recipe. This needs no torch, so that `--help` and mistakes are answered at once."""

import math
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from annotated_types import Ge, Gt, Le, MinLen

from fsldist.common.bounds import MAX_EPISODES, Count, Counts, Crops, EpisodeCount, Positive, Seed, Share, Ways, Weight
from fsldist.evaluation.head_choice import HeadChoice
from fsldist.models.architecture import SHIPPED_BACKBONES, TIMM, Architecture, own_backbone

SCALED_WARMUP = 0.03
EPISODIC_NETWORK = "backbone"

Length = Annotated[int, Ge(1), Le(10**10)]


@dataclass(frozen=True)
class Recipe:
    """What pretraining and episodic training have in common."""

    command: ClassVar[str]

    seed: Seed = 0
    """Seeds the weights, the order of the data and its augmentation. Val and test episodes never change."""
    steps: Length | None = None
    """The length of the run, in place of epochs or episodes. The schedule scales to it."""
    groups_per_step: Annotated[int, Ge(1), Le(4096)] | None = None
    """Groups (batches or episodes) averaged in a step. None: the number of workers, and lr scales with it."""

    backbone: str = "resnet12"
    """resnet12, conv4, your own or, for metatrain, timm:NAME."""
    width: Annotated[float, Gt(0), Le(8)] = 1.0
    """Multiplies the channels of every block."""
    pooled_blocks: Annotated[int, Ge(0), Le(4)] | None = None
    """Blocks that end in a max-pool. None: 2 in Conv-4; in ResNet-12, 3 to pretrain and 4 for episodes."""
    dropout: Share = 0.0
    """Dropout after blocks 1 and 2."""
    dropblock: Share = 0.0
    """The rate to which DropBlock after blocks 3 and 4 ramps up."""

    jitter: Share = 0.4
    """Strength of the random brightness, contrast and saturation."""
    min_crop_area: Annotated[float, Gt(0), Le(1)] = 0.08
    """Least share of an image in a random resized crop."""

    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    """muon takes the backbones' weight matrices, and leaves the rest to adamw at the same lr."""
    lr: Positive = 0.025
    momentum: Share = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: Weight = 5e-4
    schedule: Literal["step", "cosine"] = "step"
    drops: tuple[Share, ...] = (70 / 160, 100 / 160, 130 / 160)
    """Shares of the run at which the step schedule lowers the learning rate."""
    drop_factor: Positive = 0.1
    warmup: Share = 0.0
    """Share of the run over which the learning rate rises from zero."""
    averaging: Share = 0.0
    """Validate and keep a moving average of the weights, over about this share of the run."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of the networks while training; auto is bf16 where the hardware has it. Losses are always fp32."""

    ways: Ways = 5
    queries: Count = 15
    """Queries a class in an episode."""
    validations: Annotated[int, Ge(0), Le(100_000)] = 32
    """Evenly spaced checkpoints scored on val. 0: use the last checkpoint."""
    validate_untrained: bool = True
    """Score the starting weights too."""
    val_episodes: EpisodeCount = 1000
    test_episodes: Annotated[int, Ge(0), Le(MAX_EPISODES)] = 2000
    """Episodes of the one test at the end. 0: no test."""

    def resolved(self, workers: int, training_images: int) -> Self:
        """This recipe with nothing left open."""
        groups = self.groups_per_step or workers
        recipe = replace(self, groups_per_step=groups, steps=self.steps or -(-self.groups(training_images) // groups))
        if self.groups_per_step is None and groups > 1:
            scale = groups if self.optimizer == "sgd" else groups**0.5
            recipe = replace(recipe, lr=self.lr * scale, warmup=max(self.warmup, SCALED_WARMUP))
        return recipe

    def lr_at(self, step: int) -> float:
        """The learning rate of a step, counted from 0, of a resolved recipe."""
        assert self.steps
        rising = min(1, (step + 1) / max(1, self.warmup * self.steps))
        if self.schedule == "cosine":
            return self.lr * rising * (1 + math.cos(math.pi * step / self.steps)) / 2
        return self.lr * rising * self.drop_factor ** sum(step >= round(d * self.steps) for d in self.drops)

    def validation_steps(self) -> set[int]:
        assert self.steps
        count = min(self.validations, self.steps)
        return {self.steps * n // count for n in range(not self.validate_untrained, count + 1)} if count else set()

    def architecture(self, size: int, resnet_pools: int, nonlocal_after: tuple[int, ...] = ()) -> Architecture:
        usual_pools = resnet_pools if self.backbone == "resnet12" else 2
        pools = usual_pools if self.pooled_blocks is None else self.pooled_blocks
        return Architecture(
            self.backbone, self.width, pools, nonlocal_after, self.dropout, self.dropblock, 2 if size <= 32 else 5
        )

    def without_effect(self) -> dict[str, str]:
        """The fields that other fields make idle, each with the reason."""
        idle = dict.fromkeys(["epochs", "episodes"], "steps sets the length") if self.steps else {}
        if self.backbone not in SHIPPED_BACKBONES:
            takes = [] if self.backbone.startswith(TIMM) else own_backbone(self.backbone).arguments()
            of_ours = ["pooled_blocks", "dropout", "dropblock", *["width"] * ("width" not in takes)]
            idle |= dict.fromkeys(of_ours, f"the backbone is {self.backbone}")
        if not self.validations:
            idle["averaging"] = "only validation keeps the averaged weights"
        if self.schedule != "step":
            idle |= dict.fromkeys(["drops", "drop_factor"], f"the schedule is {self.schedule}")
        return idle

    def groups(self, training_images: int) -> int:
        """How many groups a whole run sees."""
        raise NotImplementedError

    def architectures(self, size: int) -> dict[str, Architecture]:
        raise NotImplementedError

    @property
    def head_choice(self) -> HeadChoice:
        raise NotImplementedError

    @property
    def validation_shots(self) -> int:
        raise NotImplementedError

    @property
    def tested_shots(self) -> tuple[int, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class PretrainRecipe(Recipe):
    """Pretraining of the local/global pair. The defaults are the fusion paper's."""

    command: ClassVar[str] = "pretrain"

    epochs: Annotated[float, Gt(0), Le(1_000_000)] = 160
    batch_size: Annotated[int, Ge(2), Le(4096)] = 32
    """Images in a group. Each gives four turned views."""
    networks: Annotated[tuple[Literal["local", "global"], ...], MinLen(1)] = ("local", "global")
    """The networks trained together. A global one has non-local blocks."""
    nonlocal_after: Annotated[tuple[Annotated[int, Ge(1), Le(4)], ...], MinLen(1)] = (3,)
    """The blocks of a global network that a non-local block follows."""
    rotations: bool = True
    """Without the four views there is no rotation or instance loss: with one network, plain cross-entropy."""
    projection_size: Annotated[int, Ge(1), Le(65_536)] = 128
    lambda_rot: Weight = 1.0
    """Weight of rotation prediction."""
    lambda_id: Weight = 0.1
    """Weight of instance discrimination."""
    lambda_kl: Weight = 0.5
    """Weight of mutual learning."""
    id_temperature: Positive = 0.1
    kl_temperature: Positive = 1.0
    c: Positive = 1.0
    """Inverse L2 strength of the logistic regression that is fitted to each val and test episode."""
    centre: bool = False
    """Subtract the mean training feature at val and test."""
    crops: Crops = 1
    """Views of each val and test image whose features are averaged."""
    val_shots: Count = 1
    test_shots: Counts = (1, 5)

    def without_effect(self) -> dict[str, str]:
        of_views = ["lambda_rot", "lambda_id", "id_temperature", "projection_size"] * (not self.rotations)
        return super().without_effect() | dict.fromkeys(of_views, "there are no rotations")

    def groups(self, training_images: int) -> int:
        return math.ceil(self.epochs * training_images / self.batch_size)

    def architectures(self, size: int) -> dict[str, Architecture]:
        architectures = {}
        for place, kind in enumerate(self.networks):
            earlier = self.networks[:place].count(kind)
            name = f"{kind}{earlier + 1}" if earlier else kind
            architectures[name] = self.architecture(size, 3, self.nonlocal_after if kind == "global" else ())
        return architectures

    @property
    def head_choice(self) -> HeadChoice:
        return HeadChoice("logistic", c=self.c, centre=self.centre, crops=self.crops)

    @property
    def validation_shots(self) -> int:
        return self.val_shots

    @property
    def tested_shots(self) -> tuple[int, ...]:
        return self.test_shots


@dataclass(frozen=True)
class MetatrainRecipe(Recipe):
    """Episodic training. An episode is one group."""

    command: ClassVar[str] = "metatrain"

    episodes: Length = 300_000
    """The length of the run, however many of them make a step."""
    shots: Count = 1
    """Of training, validation and the test alike."""
    head: str = "watf"
    """watf, dn4, frn, prototypes or your own."""
    k: Count = 3
    """Nearest descriptors that each query descriptor is compared with."""
    temperature: Positive | None = None
    """Logits are the mean cosine over this. None: the papers' unscaled sums."""
    inductive: bool = False
    """Give each query its own WATF threshold. The paper pools it over all queries."""

    def without_effect(self) -> dict[str, str]:
        untaken = [name for name in ("k", "temperature", "inductive") if not self.head_choice.takes(name)]
        return super().without_effect() | dict.fromkeys(untaken, f"the head is {self.head}")

    def groups(self, training_images: int) -> int:
        return self.episodes

    def architectures(self, size: int) -> dict[str, Architecture]:
        return {EPISODIC_NETWORK: self.architecture(size, 4)}

    @property
    def head_choice(self) -> HeadChoice:
        return HeadChoice(self.head, k=self.k, temperature=self.temperature, transductive=not self.inductive)

    @property
    def validation_shots(self) -> int:
        return self.shots

    @property
    def tested_shots(self) -> tuple[int, ...]:
        return (self.shots,)


def changed_fields(recipe: Recipe) -> dict[str, Any]:
    """What names a folder. Fields at their defaults are left out, so that adding a field moves none."""
    return {f.name: getattr(recipe, f.name) for f in fields(recipe) if getattr(recipe, f.name) != f.default}
