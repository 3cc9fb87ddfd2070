"""Moves models in and out: as files for another installation, and as ONNX."""
