"""Readers: each turns one layout on disk into samples."""
