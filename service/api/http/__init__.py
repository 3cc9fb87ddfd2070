"""The handling that every request gets: middleware, body limits, errors and metrics."""
