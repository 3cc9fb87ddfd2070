"""Reads tables from the databases and buckets that the operator has named in FITSERVE_SOURCES."""
