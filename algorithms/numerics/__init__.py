"""Mathematics that belongs to no one algorithm: distances, moments, top-k and the like."""
