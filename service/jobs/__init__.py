"""Background work: the supervisor, its worker processes and the kinds of job."""
