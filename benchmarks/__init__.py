"""fsldist timed beside plain baselines, in one run."""
