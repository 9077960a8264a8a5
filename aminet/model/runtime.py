"""The one module that imports onnxruntime."""

import os

# Read once, at import. Nothing may leave a hospital's machine.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from typing import NamedTuple

import numpy as np
import onnxruntime

from aminet.arrays import Array
from aminet.findings.bags import Bags, by_size

# Slot pairs in one call: small enough for attention to stay in the processor's cache.
CALL_CELLS = 131_072


class Outputs(NamedTuple):
    """Before calibration."""

    logits: Array  # (bag, class); a binary model has one class
    attention: Array  # (bag, slot)
    contributions: Array  # (bag, slot, class)


def open_session(onnx: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The default pool is sized by the host, not by the container, and spins while idle.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = False  # An arena never gives a large call's memory back.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])


class OnnxNetwork:
    """An exported network. It may be called from several threads."""

    def __init__(self, onnx: bytes) -> None:
        self._session = open_session(onnx)
        self.bias = self._call(Bags.of([[]])).logits[0].astype(np.float64)

    def __call__(self, bags: Bags) -> Outputs:
        count, width = bags.tokens.shape
        if count * width**2 <= CALL_CELLS and count:
            return self._call(bags)
        classes = len(self.bias)
        outputs = Outputs(
            np.zeros((count, classes), np.float32),
            np.zeros((count, width), np.float32),
            np.zeros((count, width, classes), np.float32),
        )
        for rows in by_size(bags.sizes, CALL_CELLS):
            logits, attention, contributions = self._call(bags[rows])
            outputs.logits[rows] = logits
            outputs.attention[rows, : attention.shape[1]] = attention
            outputs.contributions[rows, : attention.shape[1]] = contributions
        return outputs

    def _call(self, bags: Bags) -> Outputs:
        feed = {"tokens": bags.tokens.astype(np.int64), "fractions": bags.fractions}
        return Outputs(*self._session.run(Outputs._fields, feed))
