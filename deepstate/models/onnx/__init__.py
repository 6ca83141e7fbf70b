"""ONNX graphs: open and trace them, and write models as graphs that serve on their own."""
