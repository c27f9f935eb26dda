"""The ways in which networks are trained. A file's name is its method's name."""

from fsldist.methods.base import Method, Setup
from fsldist.methods.episodic import Episodic
from fsldist.methods.fusion import Fusion

__all__ = ["Episodic", "Fusion", "Method", "Setup"]
