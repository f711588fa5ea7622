"""A hunt's results for other tools: Combine, pyhf and HEPData; and a model as ONNX."""
