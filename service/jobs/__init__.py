"""Background work: the supervisor, its warm processes and the kinds of job."""
