"""ONNX graphs as torch modules. Only `module` may be imported without the `onnx` extra."""
