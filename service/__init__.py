"""The fitserve service: datasets, training jobs, stored models and their HTTP API."""
