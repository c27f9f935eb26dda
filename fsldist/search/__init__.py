"""Search spaces, what a search stores, and its ranking."""
