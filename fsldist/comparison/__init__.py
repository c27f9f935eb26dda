"""Paired comparisons of results, and the papers' studies."""
