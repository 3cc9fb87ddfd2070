"""The steps between a raw matrix (NaN, category codes, token counts) and an estimator."""
