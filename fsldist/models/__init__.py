"""Backbones, and the description from which they are rebuilt."""
