"""What outlives a process: the database's tables and queries, and the files they name."""
