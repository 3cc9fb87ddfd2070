"""A stored table as a job works on it: in memory, or a shard at a time."""
