"""Each module has `CASES`, which maps a name to a function from a `Run` to its comparisons."""
