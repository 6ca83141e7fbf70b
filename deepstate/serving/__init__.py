"""A model in service: its ONNX copy, its cut for "not sure", `predict`, and the HTTP server."""
