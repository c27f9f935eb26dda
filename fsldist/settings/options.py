"""The options of the commands on data and runs, which are also the arguments of their functions in `fsldist.api`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal, get_args

from annotated_types import Ge, Gt, Le, MinLen
from tyro.conf import Positional

from fsldist.settings.bounds import (
    Copies,
    Count,
    Crops,
    EpisodeCount,
    InputSize,
    Positive,
    Seed,
    Share,
    TrialCount,
    Ways,
)
from fsldist.settings.recipe import ProtocolName

if TYPE_CHECKING:  # What a program may pass. By the time that it is checked, it is text.
    Place = str | os.PathLike[str]
    Name = str | type
else:
    Place = Name = str

Callback = Callable[[int, dict[str, float]], object]
"""Gets a step, and the values logged at it by their TensorBoard tags."""
Shots = Annotated[Sequence[Count], MinLen(1)]
Places = Annotated[Sequence[Place], MinLen(1)]
Nested = Literal["top", "leaf", "merged"]
FigureName = Literal["curves", "confused", "gradcam", "reconstruction", "weights", "kept", "tsne", "k"]


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    nested: Nested | None = None
    """With folders in folders, the classes: the outer ones, each inner one, or inner ones merged by name."""
    labels: str | None = None
    """Where the classes come from: `folders`, `tables`, or a table's name or pattern. None: all, which must agree."""
    label_column: str | None = None
    """The table's column with the class, where it has no usual name."""
    channels: Literal["rgb", "bgr"] | None = None
    """The colour order of arrays. Needed for npz files, which come in both."""
    skip_unreadable: bool = False
    """List the images that cannot be used and go on without them."""


@dataclass(frozen=True)
class PrepareOptions(SourceOptions):
    source: Positional[Place]
    """A folder, an archive or a Parquet file; or the name of a benchmark to download."""
    out: Place | None = None
    """A new folder or URI. None, for a benchmark: where `--data NAME` finds it."""
    benchmark: Place | None = None
    """The benchmark that the source is, by name or as a card file. It gives the split, and is verified."""
    splits: Place | None = None
    """A CSV with the columns split and class. None: the source's own split by class, or a random one."""
    size: InputSize | None = None
    """The network's input size in pixels. None: the card's, else 84."""
    seed: int = 0
    """Seeds a random split."""
    crop: bool = False
    """Cut each image to its bounding box (CUB, Dogs and Cars)."""
    leave_out: Sequence[str] = ()
    """Classes of the source that are not wanted."""
    resplit: bool = False
    """Merge the source's own train, val and test, whatever they are."""


@dataclass(frozen=True, kw_only=True)
class Execution:
    """How training is carried out. None of this changes what is trained."""

    workers: Annotated[int, Ge(0)] | None = None
    """Ray Train workers; 0 trains in this process. None: every GPU, up to the groups of a step."""
    actors: Annotated[int, Ge(0)] | None = None
    """Evaluation actors; 0 validates in this process. None: 1, or 0 with --workers 0."""
    gpus_per_worker: Annotated[float, Ge(0), Le(1)] | None = None
    """1, a fraction to share a GPU with other runs, or 0 for the CPU. None: 1 if there are GPUs now."""
    checkpoint_seconds: Annotated[float, Ge(0)] = 60
    """Time between checkpoints, beside those of validation."""
    eager: bool = False
    """On a GPU, do without CUDA graphs, and without torch.compile, which long runs otherwise use."""

    def __post_init__(self) -> None:
        if self.workers == 0 and self.gpus_per_worker is not None:
            raise ValueError("--workers 0 has no workers to give GPUs to. CUDA_VISIBLE_DEVICES chooses its device.")


@dataclass(frozen=True, kw_only=True)
class StartOptions:
    init: Place | None = None
    """A run from which episodic training starts. It gives the backbone, width and pooling. None: from scratch."""
    network: str | None = None
    """With --init, local or global. None: local."""


@dataclass(frozen=True, kw_only=True)
class TeacherOptions:
    teacher: Place | None = None
    """A finished pretraining run on the same data, for the method distill."""


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Execution):
    data: Place | None = None
    """Prepared data (a folder or URI), or a benchmark's name. None: synthetic demo data."""
    recipe: Place | None = None
    """demo, cpu, quick, fast, paper or a TOML file, which the options below change.
    None: paper with --data, else demo; finetune for a timm backbone."""
    out: Place | None = None
    """The run's folder or URI. None: under $FSLDIST_HOME, named by the recipe and the data."""
    name: str | None = None
    """In place of --out: the run's folder under $FSLDIST_HOME/runs. Other commands then take this name for it."""
    extend: Place | None = None
    """A finished run to train on for longer, as a new run. Give only the new total length, such as --epochs."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.name is not None and self.out:
            raise ValueError("--name and --out both say where the run goes. Give one of them.")
        if self.extend and any(getattr(self, name, None) for name in ("recipe", "init", "network", "teacher")):
            raise ValueError("--extend keeps the run's recipe and what it started from. Give only a new length.")


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TeacherOptions, TrainingOptions):
    """Where and how a run is trained."""


@dataclass(frozen=True, kw_only=True)
class MetatrainOptions(StartOptions, TrainingOptions):
    """Where and how a run is trained, and what it starts from."""


@dataclass(frozen=True, kw_only=True)
class EpisodeOptions:
    data: Places | None = None
    """Prepared data, or benchmarks' names. Several go into one table. None: the run's own."""
    split: Literal["train", "val", "test"] = "test"
    """Whose classes are scored. Choose on val, and report test."""
    protocol: ProtocolName | None = None
    """How episodes are drawn. None: as in the run's own test."""
    ways: Ways | None = None
    """None: as in the run's own test."""
    shots: Shots | None = None
    """None: 1 and 5."""
    queries: Count | None = None
    """Queries a class. None: as in the run's own test."""
    episodes: EpisodeCount | None = None
    """None: as in the run's own test or, for all-way, 100."""
    seed: Seed = 0
    """Seeds the episodes. Results pair only with others of the same seed."""
    size: InputSize | None = None
    """The input size of a timm backbone. None: the data's."""
    precision: Literal["auto", "fp32"] | None = None
    """Of the networks; auto is bf16 where a GPU has it or, for timm's, the processor. None: the run's own."""
    allow_seen_classes: bool = False
    """Score classes that the run was trained on. That is no few-shot result."""
    skip_seen_classes: bool = False
    """Leave out the classes that the run, or any of the runs, was trained on."""
    actors: Annotated[int, Ge(0)] | None = None
    """Ray actors; 0 works in this process. None: 0, or on a cluster one for each GPU or node."""


@dataclass(frozen=True)
class EvaluateOptions(EpisodeOptions):
    run: Positional[Place]
    """The run's folder or URI, timm:NAME for a pretrained backbone, or a .npz or .safetensors file of features."""
    head: Name | None = None
    """One of `fsldist catalogue`, or your own. Settings may follow: tim,steps=100. None: the run's own."""
    network: str = "both"
    """local, global, or both: all that the run has, concatenated."""
    c: Positive | None = None
    """Inverse L2 strength of logistic regression."""
    k: Count | None = None
    """Nearest descriptors, for WATF and DN4."""
    inductive: bool = False
    """Let no query sway another: WATF gives each its own threshold, and MAML the support set's statistics."""
    centre: bool = False
    """Subtract the mean training feature."""
    crops: Crops | None = None
    """Average each image's feature over this many views: itself, its mirror image, then random crops."""
    support_copies: Copies | None = None
    """Add this many augmented copies of each support image."""


@dataclass(frozen=True)
class CompareOptions(EpisodeOptions):
    runs: Positional[Places]
    """Runs' folders or URIs, timm:NAME, or files of features. Runs that differ only in their seeds make one row."""
    heads: Sequence[Name] = ()
    """Score each run with each of these, such as: logistic tim watf,k=1 logistic,support_copies=5"""
    networks: Annotated[Sequence[str], MinLen(1)] = ("both",)
    """Score each of these: local, global, both."""


@dataclass(frozen=True)
class ReportOptions(SourceOptions, CompareOptions):
    photos: Place | None = None
    """Labelled photos on which to score a classifier, whose file then takes the place of the runs."""
    skip_fitted: bool = False
    """With --photos, as in score."""
    out: Place = "report.html"
    """The page. Its figures and tables also go into a folder beside it, named as it is with -files."""
    figures: Sequence[FigureName] = get_args(FigureName)
    """Those to draw, of each run's first seed."""
    replace: bool = False
    """Replace files that no report wrote, or that were changed since. An earlier report's are replaced anyway."""


@dataclass(frozen=True, kw_only=True)
class TuneOptions(TeacherOptions, StartOptions, Execution):
    space: Positional[Place] = field(kw_only=False)
    """lambdas, k, c or a TOML file."""
    data: Place | None = None
    """Prepared data (a folder or URI), or a benchmark's name. None: synthetic demo data, or that of --run."""
    recipe: Place | None = None
    """What the trials change: demo, cpu, quick, fast, paper or a TOML file. None: paper with --data, else demo."""
    method: Name | None = None
    """The method of every trial. None: the recipe's."""
    head: Name | None = None
    """The head of every trial. None: the recipe's, or that of --run."""
    protocol: ProtocolName | None = None
    """How the val episodes are drawn. None: as the recipe says, or that of --run."""
    out: Place | None = None
    """The search's folder or URI. None: under $FSLDIST_HOME, named by the space, the recipe and the data."""
    trials: TrialCount | None = None
    """None: as the space says. A higher number later extends the same search."""
    steps: Count | None = None
    """The length of a trial. best.toml keeps the recipe's own."""
    run: Place | None = None
    """Search the head of this finished run (head, k, c, centre and so on), and train nothing."""
    workers: Annotated[int, Ge(1)] | None = None
    """Ray Train workers of each trial. None: 1. As many trials run at once as fit."""
    actors: Annotated[int, Ge(0)] | None = None
    """Evaluation actors, which all trials share. None: one for every four trials that run at once."""


@dataclass(frozen=True, kw_only=True)
class StudyOptions(TeacherOptions, StartOptions, Execution):
    study: Positional[Place] = field(kw_only=False)
    """A shipped study, such as fusion-stages or watf-filter, or a TOML file."""
    data: Places = ("demo",)
    """Prepared data or benchmarks' names. Each gets a table."""
    test_data: Places | None = None
    """What is scored, in place of what is trained on. Several go into one table. None: as the study says."""
    protocol: ProtocolName | None = None
    """How the scored episodes are drawn. It changes no run. None: as the study says, or else the recipe."""
    recipe: Place | None = None
    """What the rows change: a shipped recipe or a TOML file. None: paper with --data, else demo."""
    pretrain_recipe: Place | None = None
    """Of the rows' pretraining, in a study of both stages. None: the shipped one of the same name as --recipe."""
    steps: Count | None = None
    """The length of each run."""
    seeds: Annotated[int, Ge(1), Le(100)] = 1
    """How many times each row is trained, from the recipe's seed on."""
    shots: Shots | None = None
    """None: as the study says."""
    episodes: EpisodeCount | None = None
    """Episodes to score. None: as the recipe's test."""
    out: Place | None = None
    """The folder or URI of the runs, which studies may share. None: $FSLDIST_HOME/runs."""
    workers: Annotated[int, Ge(0)] | None = None
    """Ray Train workers of each run, with as many runs at once as fit. None: 1. 0 trains them in this process."""
    figure: Place | None = None
    """Also draw the table, in this PNG, PDF or SVG file."""
    replace: bool = False
    """Let --figure replace a file that no study drew."""


@dataclass(frozen=True)
class ConvertOptions:
    checkpoint: Positional[Place]
    """A file from torch.save, or a .safetensors file."""
    backbone: Name
    """conv4 or resnet12 (of DN4, RFS, FEAT or LibFewShot), timm:NAME, or your own."""
    out: Place
    """The new run's folder or URI."""
    mean: Sequence[float] | None = None
    """What was subtracted from pixels from 0 to 1: one value, or three. None: the code base's."""
    std: Sequence[float] | None = None
    """What they were then divided by."""
    size: InputSize | None = None
    """The side of its input, in pixels. None: the code base's."""
    slope: Share | None = None
    """Of conv4's leaky ReLU; 0 is ReLU. None: the code base's."""
    pooled_blocks: Annotated[int, Ge(0), Le(4)] | None = None
    """Blocks of conv4 or resnet12, from the first on, that end in a max-pool. None: the code base's."""
    pooling: Literal["mean", "max", "flatten"] | None = None
    """How the map of conv4 or resnet12 becomes one vector. None: the code base's."""
    width: Annotated[float, Gt(0), Le(8)] | None = None
    """For a backbone of your own that takes it. None: 1."""
    key: str = ""
    """Where the file holds the backbone more than once, how the names of the one to take begin."""


@dataclass(frozen=True)
class JoinOptions:
    runs: Positional[Places]
    """Finished runs of one input size. The first gives the data and the episodes on which the result is scored."""
    out: Place
    """The new run's folder or URI."""


@dataclass(frozen=True)
class CatalogueOptions:
    name: Positional[str | None] = None
    """One to describe in full. None: all, a line each."""


@dataclass(frozen=True)
class CacheOptions:
    clear: bool = False
    """Delete it. What is needed again is made again."""
