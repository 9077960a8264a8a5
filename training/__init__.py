"""The training commands, and `AmiNetClassifier`. They need the `train` extra."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# PyTorch's exporter may import onnxruntime before `aminet.model.runtime` does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from training.estimator import AmiNetClassifier, AmiNetSurvival

__all__ = ["AmiNetClassifier", "AmiNetSurvival"]


def __getattr__(name: str) -> Any:
    """On first use, since it imports torch, and `score` and --help do without."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("training.estimator"), name)
