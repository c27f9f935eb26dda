"""Recipes and the commands' options. This needs no torch, so that `--help` and a misspelling are answered at once."""
