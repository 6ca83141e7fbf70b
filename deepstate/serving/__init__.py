"""A model in service: its ONNX copy, its cut for "not sure", and the HTTP server."""
