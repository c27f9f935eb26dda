"""Distributed few-shot image classification."""
