"""One module a suite. Each has `CASES`: by name, a function from a `Run` to its comparisons."""
