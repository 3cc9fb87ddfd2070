"""What happens to a model once it is live: drift, the prediction log and late outcomes."""
