"""What is written to files: model archives, ONNX graphs and reports."""
