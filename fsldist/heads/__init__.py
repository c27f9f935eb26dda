"""Few-shot classifiers on features, each batched over episodes."""

from fsldist.heads.base import Head
from fsldist.heads.dn4 import DN4
from fsldist.heads.logistic import LogisticRegression
from fsldist.heads.watf import WATF

__all__ = ["DN4", "WATF", "Head", "LogisticRegression"]
