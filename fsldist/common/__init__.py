"""What every layer uses: errors, storage, messages and seeded randomness."""
