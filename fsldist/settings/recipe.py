"""The fields of a recipe."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

from annotated_types import Ge, Gt, Le, MinLen

from fsldist.settings.bounds import (
    MAX_EPISODES,
    Count,
    Counts,
    Crops,
    EpisodeCount,
    InputSize,
    Positive,
    Seed,
    Share,
    Ways,
    Weight,
)

SCALED_WARMUP = 0.03
TIMM = "timm:"
QUICK_RESNET = "quick-resnet"
ONLY_NETWORK = "backbone"
"""The name of the network of a model that has no pair."""
HEAD_OPTIONS = ("c", "k", "temperature", "inductive", "centre", "crops")
"""The settings of heads that are also fields of recipes, or options of `evaluate`."""
LENGTH_FIELDS = ("steps", "minutes", "epochs", "episodes")
LOSS_FIELDS = ("lambda_rot", "lambda_id", "lambda_kl", "id_temperature", "kl_temperature")
FUSION_FIELDS = ("rotations", "projection_size", "classifier_dropout", *LOSS_FIELDS)

Length = Annotated[int, Ge(1), Le(10**10)]
ProtocolName = Literal["fixed", "imbalanced", "variable", "all-way", "open-set"]
DECIDED_BY_PROTOCOL = {"variable": ("ways", "shots", "queries"), "all-way": ("ways", "queries")}


@dataclass(frozen=True)
class Protocol:
    """How episodes are drawn. Val and test episodes have the seed 0, whatever the training's."""

    ways: Ways
    shots: Count
    queries: Count
    seed: Seed = 0
    name: ProtocolName = "fixed"


def episode_name(protocol: str, ways: int | None, shots: int | None) -> str:
    if shots is None:
        return protocol
    return f"{ways}-way {shots}-shot" + ("" if protocol in ("fixed", "all-way") else f" {protocol}")


def shots_text(shots: int | None) -> str:
    return f"{shots}-shot" if shots else "any shots"


def protocol_text(protocol: str, ways: int | None, queries: int | None) -> str:
    """How a table states it. The shots are in its columns."""
    details = {
        "fixed": f"{ways}-way, {queries} queries a class",
        "imbalanced": f"{ways}-way, {queries} queries a class on average",
        "variable": "ways, shots and queries drawn for each episode",
        "all-way": "every class, and all other images as queries",
        "open-set": f"{ways} known and {ways} unknown classes, {queries} queries a class",
    }
    return f"{protocol} protocol, {details[protocol]}"


@dataclass(frozen=True)
class Recipe:
    """What pretraining and episodic training have in common."""

    command: ClassVar[str]

    method: str = ""
    head: str = ""
    seed: Seed = 0
    """Seeds the weights, the order of the data and its augmentation. Val and test episodes never change."""
    steps: Length | None = None
    """The length of the run, in place of epochs or episodes. The schedule scales to it."""
    minutes: Annotated[float, Gt(0), Le(1_000_000)] | None = None
    """The length of the run by time. A few steps are timed first, and their number is then fixed."""
    groups_per_step: Annotated[int, Ge(1), Le(4096)] | None = None
    """Groups (batches or episodes) averaged in a step. None: the number of workers, and lr scales with it."""

    backbone: str = "resnet12"
    """resnet12, conv4, quick-resnet, your own or, for metatrain, timm:NAME."""
    width: Annotated[float, Gt(0), Le(8)] = 1.0
    """Multiplies the channels of every block."""
    pooled_blocks: Annotated[int, Ge(0), Le(4)] | None = None
    """Blocks that have a max-pool. None: 2 in Conv-4; in ResNet-12, 3 to pretrain and 4 for episodes;
    in quick-resnet, 3 up to 48 pixels and else 4."""
    pooling: Literal["mean", "max", "flatten", "bdc"] = "mean"
    """How the last map becomes one vector. bdc is Brownian distance covariance."""
    bdc_channels: Annotated[int, Ge(2), Le(1024)] = 128
    """The channels between which bdc measures distances. n of them give n (n + 1) / 2 features."""
    dropout: Share = 0.0
    """Dropout after blocks 1 and 2."""
    dropblock: Share = 0.0
    """The rate to which DropBlock after blocks 3 and 4 ramps up."""

    jitter: Share = 0.4
    """Strength of the random brightness, contrast and saturation."""
    min_crop_area: Annotated[float, Gt(0), Le(1)] = 0.08
    """Least share of an image in a random resized crop."""
    always_resize: bool = False
    """Give images of the input size a random resized crop too. They otherwise get a padded one."""

    optimizer: Literal["sgd", "adam", "adamw", "muon"] = "sgd"
    """muon takes the backbones' weight matrices, and leaves the rest to adamw at the same lr."""
    lr: Positive = 0.025
    """The highest learning rate."""
    momentum: Share = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: Weight = 5e-4
    """Of all weights. With adamw and muon it is decoupled."""
    schedule: Literal["step", "cosine"] = "step"
    """How the learning rate falls: at the drops, or along half a cosine to zero."""
    drops: tuple[Share, ...] = (70 / 160, 100 / 160, 130 / 160)
    """Shares of the run at which the step schedule lowers the learning rate."""
    drop_factor: Positive = 0.1
    """What each drop multiplies the learning rate by."""
    warmup: Share = 0.0
    """Share of the run over which the learning rate rises from zero."""
    averaging: Share = 0.0
    """Validate and keep a moving average of the weights, over about this share of the run."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of the networks while training; auto is bf16 where the hardware has it. Losses are always fp32."""

    protocol: ProtocolName = "fixed"
    """How val and test episodes are drawn."""
    ways: Ways = 5
    """Classes in an episode."""
    queries: Count = 15
    """Queries a class in an episode."""
    validations: Annotated[int, Ge(0), Le(100_000)] = 32
    """Evenly spaced checkpoints scored on val. 0: use the last checkpoint."""
    validate_untrained: bool = True
    """Score the starting weights too."""
    val_episodes: EpisodeCount = 1000
    """Episodes of each validation."""
    test_episodes: Annotated[int, Ge(0), Le(MAX_EPISODES)] = 2000
    """Episodes of the one test at the end. 0: no test."""

    def resolved(self, workers: int, training_images: int) -> Self:
        """This recipe with nothing left open, but for the steps of one that must still be timed."""
        groups = self.groups_per_step or workers
        recipe = replace(self, groups_per_step=groups)
        if self.steps or not self.minutes:
            recipe = replace(recipe, minutes=None, steps=self.steps or -(-self.groups(training_images) // groups))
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

    def training_sizes(self, full_size: int) -> list[int]:
        """The input size of each of the run's equal parts."""
        return [full_size]

    def validation_steps(self) -> set[int]:
        assert self.steps
        if not (count := min(self.validations, self.steps)):
            return set()
        first = 0 if self.validate_untrained else 1
        return {self.steps * number // count for number in range(first, count + 1)}

    def groups(self, training_images: int) -> int:
        """How many groups a whole run sees."""
        raise NotImplementedError

    @property
    def val_protocol(self) -> Protocol:
        raise NotImplementedError

    @property
    def test_protocols(self) -> list[Protocol]:
        raise NotImplementedError

    @property
    def fewest_shots(self) -> int:
        """Of all the episodes that its head meets."""
        if self.protocol == "variable":
            return 1
        return min(protocol.shots for protocol in (self.val_protocol, *self.test_protocols))

    @property
    def trained_head(self) -> str | None:
        """The head that it trains through, if any."""
        return None

    def for_a_test_at(self, shots: int) -> Self:
        """The recipe by which a study trains a run that it scores at so many shots."""
        return self


@dataclass(frozen=True)
class PretrainRecipe(Recipe):
    """Pretraining of the local/global pair. The defaults are the fusion paper's."""

    command: ClassVar[str] = "pretrain"

    method: str = "fusion"
    """fusion, or another of `fsldist catalogue`. Its settings may follow: NAME,setting=value"""
    head: str = "logistic"
    """What scores val and test episodes, as in evaluate."""
    epochs: Annotated[float, Gt(0), Le(1_000_000)] = 160
    """The length of the run, in passes over the training images."""
    batch_size: Annotated[int, Ge(2), Le(4096)] = 32
    """Images in a group. Each gives four turned views."""
    sizes: tuple[InputSize, ...] = ()
    """The input sizes of equal parts of the run, each at most the data's. Val and test have the data's."""
    networks: Annotated[tuple[Literal["local", "global"], ...], MinLen(1)] = ("local", "global")
    """The networks trained together. A global one has non-local blocks."""
    nonlocal_after: Annotated[tuple[Annotated[int, Ge(1), Le(4)], ...], MinLen(1)] = (3,)
    """The blocks of a global network that a non-local block follows."""
    rotations: bool = True
    """Without the four views there is no rotation or instance loss: with one network, plain cross-entropy."""
    projection_size: Annotated[int, Ge(1), Le(65_536)] = 128
    """Channels of the projections in instance discrimination."""
    classifier_dropout: Share = 0.0
    """Dropout of the features that the classifier of the training classes gets."""
    lambda_rot: Weight = 1.0
    """Weight of rotation prediction."""
    lambda_id: Weight = 0.1
    """Weight of instance discrimination."""
    lambda_kl: Weight = 0.5
    """Weight of mutual learning."""
    id_temperature: Positive = 0.1
    """Of instance discrimination."""
    kl_temperature: Positive = 1.0
    """Of mutual learning."""
    c: Positive | None = 1.0
    """Inverse L2 strength of the logistic regression that is fitted to each val and test episode."""
    centre: bool = False
    """Subtract the mean training feature at val and test."""
    crops: Crops = 1
    """Views of each val and test image whose features are averaged."""
    val_shots: Count = 1
    """Support images a class in val episodes."""
    test_shots: Counts = (1, 5)
    """Each is tested."""

    def groups(self, training_images: int) -> int:
        return math.ceil(self.epochs * training_images / self.batch_size)

    def training_sizes(self, full_size: int) -> list[int]:
        return [min(size, full_size) for size in self.sizes] or [full_size]

    @property
    def val_protocol(self) -> Protocol:
        return Protocol(self.ways, self.val_shots, self.queries, name=self.protocol)

    @property
    def test_protocols(self) -> list[Protocol]:
        return [Protocol(self.ways, shots, self.queries, name=self.protocol) for shots in self.test_shots]


@dataclass(frozen=True)
class MetatrainRecipe(Recipe):
    """Episodic training. An episode is one group."""

    command: ClassVar[str] = "metatrain"

    method: str = "episodic"
    """episodic or your own. Its settings may follow: NAME,setting=value"""
    head: str = "watf"
    """One that trains, of `fsldist catalogue`. Its settings may follow: NAME,setting=value"""
    episodes: Length = 300_000
    """The length of the run, however many of them make a step."""
    shots: Count = 1
    """Support images a class in a training episode."""
    test_ways: Ways | None = None
    """Of val and test episodes. None: as in training."""
    test_shots: Counts | None = None
    """Each is tested, and the first is also val's. None: as in training."""
    test_queries: Count | None = None
    """Of val and test episodes. None: as in training."""
    k: Count | None = 3
    """Nearest descriptors that each query descriptor is compared with."""
    temperature: Positive | None = None
    """Logits are the mean cosine over this. None: the head's own, which for WATF is the papers' unscaled sums."""
    inductive: bool = False
    """Let no query sway another: WATF gives each its own threshold, and MAML the support set's statistics."""

    def groups(self, training_images: int) -> int:
        return self.episodes

    @property
    def training_protocol(self) -> Protocol:
        return Protocol(self.ways, self.shots, self.queries, self.seed)

    @property
    def val_protocol(self) -> Protocol:
        return self.test_protocols[0]

    @property
    def test_protocols(self) -> list[Protocol]:
        ways, queries = self.test_ways or self.ways, self.test_queries or self.queries
        return [Protocol(ways, shots, queries, name=self.protocol) for shots in self.test_shots or [self.shots]]

    @property
    def fewest_shots(self) -> int:
        return min(self.shots, super().fewest_shots)

    @property
    def trained_head(self) -> str | None:
        return self.head

    def for_a_test_at(self, shots: int) -> Self:
        """Trained at those shots, unless it says that its test has shots of its own."""
        return self if self.test_shots else replace(self, shots=shots)
