"""The ways in which networks are trained. A file's name is its method's name."""

from fsldist.methods.base import Method, Setup
from fsldist.methods.baseline_plus_plus import BaselinePlusPlus
from fsldist.methods.distill import Distill
from fsldist.methods.episodic import Episodic
from fsldist.methods.fusion import Fusion
from fsldist.methods.manifold_mixup import ManifoldMixup
from fsldist.methods.turned_classes import TurnedClasses

__all__ = ["BaselinePlusPlus", "Distill", "Episodic", "Fusion", "ManifoldMixup", "Method", "Setup", "TurnedClasses"]
