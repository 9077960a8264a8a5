"""The models that can be compared, and how one is named: `mi-net-ds:pooling=mean:layers=64-64`.

- `mi-net-instance`: mi-Net, which scores each instance and pools the scores.
- `mi-net`: MI-Net, which pools the instances' embeddings.
- `mi-net-ds`: MI-Net with deep supervision.
- `mi-net-rc`: MI-Net with residual connections.
- `attention`, `gated-attention`: attention pooling of embeddings.
- `ami-net-plus`: AMI-Net+ at width 64, trained on the labels with no teacher.
- `ami-net`: AMI-Net, taken here to be the same with sum pooling and cross-entropy.
- `ami-net-plus-taught`: the model that `fit` makes.
- `lr`, `svm`, `rf`, `xgboost`: baselines, tuned on three inner folds. The SVM sees at most 5,000
  records.
- `ami-net-plus-slot-gate`: AMI-Net+ with the published gate. It runs only if you name it.
- `ami-net-plus-paper`: AMI-Net+ trained by the paper recipe. It runs only if you name it.

A network's settings follow its name, after colons:

- `pooling`, for the mi-nets. Default: `max`; or `mean`, `lse` (r = 4).
- `layers`, for all. Default: `256-128-64`; `128-128-128` with residuals; half and a quarter of the
  width in AMI-Nets.
- `width`, for a finding's embedding. Default: 64.
- `heads`, `view`, for AMI-Nets. Default: 4; `adaptive`, or `max`, `sum`, `attention`.
- `loss`, `positive-weight`, for all. Default: `focal` in AMI-Net+, otherwise `cross-entropy`; 0.75.
- `optimiser`, for all. Default: `adamw`; or `sgd`.
- `rate`, `decay`, `epochs`, for all. Default: 0.001; 0.05; 20.
- `scaling`, for feature vectors. Default: `standard`; or `none`.

AdamW has a cosine schedule and batches of 16, or 64 from 500 training bags. `sgd` follows Wang et
al. (2018): one bag at a time, Nesterov momentum of 0.9, and an L2 penalty of `decay`. From 500
training bags, a fifth of them picks the epoch.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, ValidationError

from aminet.errors import AminetError, no_such
from aminet.options import Options

MI_NETS = ("mi-net-instance", "mi-net", "mi-net-ds", "mi-net-rc")
ATTENTION_NETS = ("attention", "gated-attention")
AMI_NETS = ("ami-net", "ami-net-plus", "ami-net-plus-slot-gate")
BASELINES = ("lr", "svm", "rf", "xgboost")
# AMI-Net+ exactly as `fit` trains it, by each recipe. These read findings only.
RECIPES: dict[str, Literal["default", "paper"]] = {
    "ami-net-plus-taught": "default",
    "ami-net-plus-paper": "paper",
}
NAMES = (*MI_NETS, *ATTENTION_NETS, *AMI_NETS, *BASELINES, *RECIPES)
_ONLY_BY_NAME = ("ami-net-plus-slot-gate", "ami-net-plus-paper")

Width = Annotated[int, Field(gt=0, le=4096)]
Layers = Annotated[
    tuple[Width, ...],
    BeforeValidator(lambda value: value.split("-") if isinstance(value, str) else value),
    Field(min_length=1, max_length=16),
]


class Hyperparameters(Options):
    """How a network is built and trained. What is None depends on the network or the data."""

    layers: Layers | None = None
    width: Width = 64
    heads: int = Field(4, ge=0)
    pooling: Literal["max", "mean", "lse"] = "max"
    view: Literal["adaptive", "max", "sum", "attention"] = "adaptive"
    loss: Literal["focal", "cross-entropy"] = "cross-entropy"
    positive_weight: float = Field(0.75, gt=0, lt=1)
    rate: float = Field(1e-3, gt=0, le=1)
    epochs: int = Field(20, gt=0)
    optimiser: Literal["adamw", "sgd"] = "adamw"
    decay: float = Field(0.05, ge=0, le=1)
    scaling: Literal["standard", "none"] = "standard"


class Candidate(NamedTuple):
    label: str  # As it was typed.
    name: str
    settings: Hyperparameters


def parse_candidates(
    labels: Sequence[str], *, vectors: bool, epochs: int | None
) -> list[Candidate]:
    usual = [n for n in NAMES if n not in _ONLY_BY_NAME and not (vectors and n in RECIPES)]
    candidates = [_candidate(label, epochs) for label in dict.fromkeys(labels or usual)]
    for candidate in candidates:
        if vectors and candidate.name in RECIPES:
            raise AminetError(f"--models: {candidate.name} reads findings, so it takes no --bag.")
    return candidates


def _candidate(label: str, epochs: int | None) -> Candidate:
    name, *pairs = (part.strip().lower() for part in label.split(":"))
    if name not in NAMES:
        raise no_such("model", name, NAMES, where="--models")
    given = {key.replace("-", "_"): value for key, _, value in (p.partition("=") for p in pairs)}
    for key in given:
        if key not in _settable(name):
            raise no_such("setting", key, _settable(name), where=f"--models {label}")
    usual: dict[str, Any] = {"epochs": epochs} if epochs and _settable(name) else {}
    if name in AMI_NETS:
        usual |= {"view": "sum"} if name == "ami-net" else {"loss": "focal"}
    try:
        settings = Hyperparameters.model_validate(usual | given)
    except ValidationError as error:
        fault = error.errors()[0]
        raise AminetError(f"--models {label}: {fault['loc'][0]}: {fault['msg']}.") from None
    layers = settings.layers or ()
    if name == "mi-net-rc" and len(set(layers)) > 1:
        raise AminetError(f"--models {label}: residual layers must be equally wide.")
    if name in AMI_NETS and (len(layers) not in (0, 2) or settings.width % (settings.heads or 1)):
        raise AminetError(f"--models {label}: it has two layers, and heads that divide its width.")
    return Candidate(label, name, settings)


def _settable(name: str) -> list[str]:
    if name in BASELINES or name in RECIPES:
        return []
    own = ["pooling"] if name in MI_NETS else ["heads", "view"] if name in AMI_NETS else []
    training = ["loss", "positive_weight", "optimiser", "rate", "decay", "epochs", "scaling"]
    return [*own, "layers", "width", *training]
