"""The ranges of settings, which the command line and files are both checked against."""

import math
from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt, MinLen

MAX_EPISODES = 10_000_000
Count = Annotated[int, Ge(1)]
Counts = Annotated[tuple[Count, ...], MinLen(1)]
EpisodeCount = Annotated[int, Ge(1), Le(MAX_EPISODES)]
Seed = Annotated[int, Ge(0), Lt(2**64)]
Ways = Annotated[int, Ge(2)]
Positive = Annotated[float, Gt(0), Lt(math.inf)]
Weight = Annotated[float, Ge(0), Lt(math.inf)]
Share = Annotated[float, Ge(0), Lt(1)]
InputSize = Annotated[int, Ge(16), Le(1024)]
Crops = Annotated[int, Ge(1), Le(100)]
Copies = Annotated[int, Ge(0), Le(100)]
MAX_TRIALS = 10_000
TrialCount = Annotated[int, Ge(1), Le(MAX_TRIALS)]
