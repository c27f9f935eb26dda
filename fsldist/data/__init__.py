"""Sources to shards, shards to decoded images, and images to batches and episodes."""
