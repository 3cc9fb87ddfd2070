"""Writes a fitted model, with its preprocessing, as an ONNX graph."""
