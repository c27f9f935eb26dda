"""Few-shot classifiers on features, batched over episodes. A head's name is its file's, with - for _."""

from fsldist.heads.alpha_tim import AlphaTIM
from fsldist.heads.base import Head
from fsldist.heads.bd_cspn import BDCSPN
from fsldist.heads.dn4 import DN4
from fsldist.heads.frn import FRN
from fsldist.heads.laplacian_shot import LaplacianShot
from fsldist.heads.lda import LDA
from fsldist.heads.logistic import LogisticRegression
from fsldist.heads.prototypes import Prototypes
from fsldist.heads.pt_map import PTMAP
from fsldist.heads.ridge import Ridge
from fsldist.heads.simpleshot import SimpleShot
from fsldist.heads.soft_kmeans import SoftKMeans
from fsldist.heads.tim import TIM
from fsldist.heads.watf import WATF

__all__ = [
    "BDCSPN",
    "DN4",
    "FRN",
    "LDA",
    "PTMAP",
    "TIM",
    "WATF",
    "AlphaTIM",
    "Head",
    "LaplacianShot",
    "LogisticRegression",
    "Prototypes",
    "Ridge",
    "SimpleShot",
    "SoftKMeans",
]
