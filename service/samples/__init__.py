"""Small generated tables for every task, and requests that work on them."""
