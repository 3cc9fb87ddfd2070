"""What the service knows of each kind of problem: its columns, split, metrics and outputs."""
