"""The papers' figures, and the report that holds them."""
