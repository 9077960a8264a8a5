"""Where models and other bundled files are found."""

from os import PathLike
from pathlib import Path

from service.inference.model import Model
from service.inference.store.versions import ModelStore

DEFAULT_MODELS_DIR = Path("models")
DEMOS = (
    "diabetes",
    "schizophrenia-relapse",
    "breast-relapse",
    "synthea-mortality",
    "everyday-diagnoses",
    "ward-deterioration",
)

_PACKAGE = Path(__file__).resolve().parents[2]


def bundled(folder: str) -> Path:
    """A top-level folder of the project, which a wheel carries inside the package."""
    packaged = _PACKAGE / "_bundled" / folder
    return packaged if packaged.is_dir() else _PACKAGE.parent / folder


def stores(models_dir: Path | None) -> dict[str, ModelStore]:
    """Each model's store: the given folder alone, or else `./models` and the bundled demos."""
    own = ModelStore(models_dir or DEFAULT_MODELS_DIR)
    found = dict.fromkeys(own.names(), own)
    if models_dir is None:
        demos = ModelStore(bundled("models"))
        return {name: demos for name in demos.names() if name in DEMOS} | found
    return found


def store_of(name: str, models_dir: Path | None) -> ModelStore:
    return stores(models_dir).get(name) or ModelStore(models_dir or DEFAULT_MODELS_DIR)


def load_model(reference: str, *, models_dir: str | PathLike[str] | None = None) -> Model:
    """Load `NAME`, which is its active version, or `NAME@VERSION`."""
    name, _, version = reference.partition("@")
    folder = None if models_dir is None else Path(models_dir)
    model = (store := store_of(name, folder)).load(name, version or None)
    model.is_silent = store.is_silent(name)
    return model
