"""The rows that a job works on, either in memory or streamed a shard at a time."""
