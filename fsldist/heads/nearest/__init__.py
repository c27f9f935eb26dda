"""The nearest-descriptor operation under WATF and DN4."""
