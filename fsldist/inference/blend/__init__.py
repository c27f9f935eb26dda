"""A classifier's default head, `auto`: three parts, each weighted by how it does on the user's held-out photos."""
