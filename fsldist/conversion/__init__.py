"""Runs that are made and not trained: of another code base's checkpoint, or of several runs."""
