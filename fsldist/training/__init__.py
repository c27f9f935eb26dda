"""One training loop, and the objectives and recipes that it runs."""
