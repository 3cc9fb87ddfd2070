"""The mathematics of fitserve: arrays in, arrays out. `algorithms.catalogue` lists it all."""
