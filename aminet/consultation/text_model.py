"""A sentence-embedding model in ONNX, from a folder or the Hugging Face Hub.

Its libraries are an extra, and are imported only when a model is named.

- `AMINET_TEXT_MODEL` is a name on the Hugging Face Hub, or a folder. It holds `tokenizer.json` and
  one of `onnx/model_quantized.onnx`, `onnx/model.onnx` and `model.onnx`. Token vectors are
  averaged, unless the network has a `sentence_embedding` output.
- A name is downloaded once, into `HF_HOME`. Use a folder where the service has no network or cannot
  write there. Phrases never leave the machine.
- Each worker loads it in the background, in a few seconds. `/health/ready` then has `text_model`:
  `loading`, `ready` or `unavailable`. Until it is ready, the service predicts as usual and suggests
  by spelling.
- If it cannot be had, the log's `text_model_unavailable` says why. It is tried again every five
  minutes.
- It reads the first 100 different unknown names of a request, and the first 500 stretches of a
  note.

Phrases are compared with each finding's name, its aliases, its public synonyms and the table of
wordings. A phrase gets nothing if it is nearer to a complaint that the model lacks, or says that
something is normal. A finding is not offered for its opposite, for another part of the body, or for
another drug, test or organism. Names that differ by one letter can still be confused.
"""

import os
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np

from aminet.arrays import Array
from aminet.errors import AminetError
from aminet.model.runtime import open_session

NETWORK_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")  # Smallest first.
TOKENIZER_FILE = "tokenizer.json"
MOST_TOKENS = 48


class TextModelError(AminetError):
    """A text model that cannot be had, or does not run."""


class TextModel:
    """It may be called from several threads."""

    def __init__(self, name: str) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        self._is_closed = False
        try:
            from tokenizers import Tokenizer, Truncation

            network, words = _file(name, *NETWORK_FILES), _file(name, TOKENIZER_FILE)
        except ImportError:
            raise TextModelError("A text model needs the extra: install aminet[words].") from None
        try:
            tokenizer = Tokenizer.from_file(words)
            tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MOST_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = open_session(network.read_bytes())
            self._inputs = [each.name for each in self._session.get_inputs()]
            outputs = [each.name for each in self._session.get_outputs()]
            self._output = "sentence_embedding" if "sentence_embedding" in outputs else outputs[0]
            self._frame = len(self._tokenizer.encode("").ids)  # Such as [CLS] and [SEP].
            self.size = len(self.embed("fever"))
        except Exception as error:  # Neither library's errors share a narrower base class.
            raise TextModelError(
                f"{name} is damaged, or is no sentence-embedding model ({type(error).__name__})."
            ) from None

    def embed(self, phrase: str) -> Array:
        """A unit vector. One phrase a call: in a quantised batch each would change the others."""
        if self._is_closed:
            raise TextModelError("The text model is closed.")
        ids = np.array([self._tokenizer.encode(phrase).ids], np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        ((output,),) = self._session.run([self._output], {k: given[k] for k in self._inputs})
        vector = output.mean(axis=0) if output.ndim == 2 else output
        return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-9), np.float32)

    def splits(self, word: str) -> bool:
        """Whether the word was too rare to get a token of its own."""
        return len(self._tokenizer.encode(word).ids) > self._frame + 1

    def close(self) -> None:
        """Stops a thread that is embedding. A process that exits inside ONNX Runtime aborts."""
        self._is_closed = True


def _file(name: str, *choices: str) -> Path:
    """The first of these files that the model has."""
    if (folder := Path(name)).is_dir():
        for choice in choices:
            if (folder / choice).is_file():
                return folder / choice
        raise TextModelError(f"The folder {name} has no {' or '.join(choices)}.")
    if folder.is_absolute() or name.startswith("."):
        raise TextModelError(f"The folder {name} is not there.")
    from huggingface_hub import hf_hub_download

    # The cache first, so that a restart needs no network.
    for is_local, choice in product((True, False), choices):
        with suppress(Exception):  # Its errors include those of its HTTP client.
            return Path(hf_hub_download(name, choice, local_files_only=is_local))
    raise TextModelError(
        f"{name} is no folder, and the Hugging Face Hub gave no {' or '.join(choices)} for it. "
        "Check the name, the network, and that the cache (HF_HOME) can be written."
    )
