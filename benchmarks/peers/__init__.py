"""What runs in a side's own process and environment, so it imports nothing from the harness."""
