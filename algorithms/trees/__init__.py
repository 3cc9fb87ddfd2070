"""Decision trees, and the binning, growers and predictor that every tree model shares."""
