"""Link prediction: part of a fact in, the entities that complete it out."""
