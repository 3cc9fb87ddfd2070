"""The protocols of other model servers, as translations around `answering.answer`."""
