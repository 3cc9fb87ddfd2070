"""The inference task, which fills in the missing cells of a row with their likeliest values."""
