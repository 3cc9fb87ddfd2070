"""The link prediction task, which ranks the entities that could complete a fact."""
