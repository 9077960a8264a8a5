"""From bags to calibrated probabilities: a version's manifest and its ONNX network."""
