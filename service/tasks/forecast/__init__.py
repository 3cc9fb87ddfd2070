"""The forecast task, which continues series of values that come at regular steps of time."""
