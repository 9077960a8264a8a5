"""The options that shape a version."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from service.inference.network.manifest import Manifest
from service.inference.store.catalog import DEFAULT_MODELS_DIR
from service.inference.store.versions import ModelStore
from training.data.options import PER_FILE, Options, TableOptions, option, split_commas
from training.report.options import ReportOptions


def _fold_count(folds: int) -> int:
    if folds != 0 and not 2 <= folds <= 20:
        raise ValueError("Use 2 to 20, or 0 to skip cross-validation")
    return folds


class ModelOptions(TableOptions):
    models_dir: Path | None = option(None, "DIR", "Default: AMINET_MODELS_DIR, or ./models.")

    @property
    def folder(self) -> Path | None:
        from_environment = os.environ.get("AMINET_MODELS_DIR")
        return self.models_dir or (Path(from_environment) if from_environment else None)

    @property
    def store(self) -> ModelStore:
        return ModelStore(self.folder or DEFAULT_MODELS_DIR)


class FitOptions(ReportOptions, ModelOptions):
    name: str | None = option(None, "MODEL", "The model's name.")
    parent: Annotated[str | None, Field(alias="from")] = option(
        None, "MODEL[@VERSION]", "Retrain with that version's options and kinds of findings."
    )
    target_name: str | None = option(None, "TEXT", "The event's name. Default: the model's.")
    recipe: Literal["default", "paper"] = option("default", "default|paper", "How to train.")
    folds: Annotated[int, AfterValidator(_fold_count)] = option(
        5, "N", "Cross-validation for the report. Default 5; 0 skips it."
    )
    folds_by: str | None = option(None, "COLUMN", "Hold out each site or year in turn instead.")
    predictions: Path | None = option(None, "FILE.csv", "Write the out-of-fold predictions.")
    steps: Annotated[int | None, Field(gt=0)] = option(
        None, "N", "Steps of training. Default: chosen by the recipe."
    )
    device: str = option("cpu", "NAME", "Where torch trains, such as cuda. Default: cpu.")
    demo: bool = option(False, "", "Mark the model, and every answer, as not for clinical use.")
    dry_run: bool = option(False, "", "Print what was understood, and stop.")

    @model_validator(mode="before")
    @classmethod
    def _site_is_no_finding(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A held-out site is one that the model has not seen."""
        site, dropped = given.get("folds_by"), split_commas(given.get("drop", []))
        return given | {"drop": [*dropped, site]} if site and site not in dropped else given

    @property
    def breakdowns(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.subgroups, self.folds_by])))

    def stored(self) -> dict[str, Any]:
        """What a version keeps: all that shaped it, and nothing about this run or machine."""
        run_only = {"models_dir", "promote", "dry_run", "parent", "device", "demo", "source"}
        return self.model_dump(
            mode="json", exclude={"predictions", "at", "scheduler", *run_only}, exclude_none=True
        )


class EvaluateOptions(ReportOptions, ModelOptions):
    out: Path = option(..., "DIR", "Where to write report.html and report.json.")
    recalibrate: bool = option(False, "", "Also write a new version, recalibrated to this data.")


def inherited(
    manifest: Manifest,
    options: type[Options],
    given: Mapping[str, Any],
    *,
    but: Collection[str] = (),
) -> dict[str, Any]:
    """A version's options that also hold for another file, where the user gave none."""
    wanted = set(options.model_fields).difference(PER_FILE, given, but)
    return {key: value for key, value in manifest.options.items() if key in wanted}


def for_scoring(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every row is scored, and the vocabulary already knows which columns are not used."""
    own = inherited(manifest, TableOptions, given, but=("exclude", "keep", "drop"))
    if not manifest.vocabulary.history and not any(
        map((own | dict(given)).get, ("long", "join", "since", "until"))
    ):
        own.pop("date", None)
    return own
