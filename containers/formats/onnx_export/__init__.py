"""Models out to ONNX. It is their inference graph that is written, so a module needs no rule of its own."""
