"""Few-shot classifiers on features, each batched over episodes."""

from fsldist.heads.base import Head
from fsldist.heads.logistic import LogisticRegression

__all__ = ["Head", "LogisticRegression"]
