"""Few-shot classifiers on features, each batched over episodes. A file's name is its head's name."""

from fsldist.heads.base import Head
from fsldist.heads.dn4 import DN4
from fsldist.heads.frn import FRN
from fsldist.heads.logistic import LogisticRegression
from fsldist.heads.prototypes import Prototypes
from fsldist.heads.simpleshot import SimpleShot
from fsldist.heads.tim import TIM
from fsldist.heads.watf import WATF

__all__ = ["DN4", "FRN", "TIM", "WATF", "Head", "LogisticRegression", "Prototypes", "SimpleShot"]
