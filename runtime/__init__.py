"""Loading and calling compiled programs. Nothing here needs the compiler, onnx or xdsl."""
