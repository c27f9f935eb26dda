"""Embedding, episode scoring, statistics and validation."""
