"""Few-shot classifiers on features, batched over episodes. A head's name is its file's, with - for _."""

from fsldist.heads.alpha_tim import AlphaTIM
from fsldist.heads.anil import ANIL
from fsldist.heads.base import Head
from fsldist.heads.baseline_plus_plus import BaselinePlusPlus
from fsldist.heads.bd_cspn import BDCSPN
from fsldist.heads.deepemd import DeepEMD
from fsldist.heads.dn4 import DN4
from fsldist.heads.feat import FEAT
from fsldist.heads.finetune import Finetune
from fsldist.heads.frn import FRN
from fsldist.heads.laplacian_shot import LaplacianShot
from fsldist.heads.lda import LDA
from fsldist.heads.logistic import LogisticRegression
from fsldist.heads.maml import MAML
from fsldist.heads.matching import Matching
from fsldist.heads.meta_baseline import MetaBaseline
from fsldist.heads.prototypes import Prototypes
from fsldist.heads.pt_map import PTMAP
from fsldist.heads.r2d2 import R2D2
from fsldist.heads.relation import Relation
from fsldist.heads.ridge import Ridge
from fsldist.heads.simpleshot import SimpleShot
from fsldist.heads.soft_kmeans import SoftKMeans
from fsldist.heads.tim import TIM
from fsldist.heads.watf import WATF

__all__ = [
    "ANIL",
    "BDCSPN",
    "DN4",
    "FEAT",
    "FRN",
    "LDA",
    "MAML",
    "PTMAP",
    "R2D2",
    "TIM",
    "WATF",
    "AlphaTIM",
    "BaselinePlusPlus",
    "DeepEMD",
    "Finetune",
    "Head",
    "LaplacianShot",
    "LogisticRegression",
    "Matching",
    "MetaBaseline",
    "Prototypes",
    "Relation",
    "Ridge",
    "SimpleShot",
    "SoftKMeans",
]
