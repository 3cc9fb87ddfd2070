"""Programs for those who work on fitserve."""
