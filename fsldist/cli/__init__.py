"""What the commands share: parsing and printing."""
