"""The options that shape a version."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from service.inference.history.study import LAST_EVENT
from service.inference.network.manifest import Manifest, typed_options
from service.inference.options.reading import PER_FILE
from service.inference.options.training import TrainingOptions
from service.inference.store.catalog import DEFAULT_MODELS_DIR
from service.inference.store.versions import ModelStore
from service.parsing.options import Options, option, split_commas
from training.data.options import CohortOptions
from training.report.options import ReportOptions


class ModelOptions(CohortOptions):
    models_dir: Path | None = option(None, "DIR", "Default: AMINET_MODELS_DIR, or ./models.")

    @property
    def folder(self) -> Path | None:
        from_environment = os.environ.get("AMINET_MODELS_DIR")
        return self.models_dir or (Path(from_environment) if from_environment else None)

    @property
    def store(self) -> ModelStore:
        return ModelStore(self.folder or DEFAULT_MODELS_DIR)


class FitOptions(TrainingOptions, ReportOptions, ModelOptions):
    parent: Annotated[str | None, Field(alias="from")] = option(
        None, "MODEL[@VERSION]", "Retrain with that version's options and kinds of findings."
    )
    predictions: Path | None = option(None, "FILE.csv", "Write the out-of-fold predictions.")
    device: str = option("cpu", "NAME", "Where torch trains, such as cuda. Default: cpu.")
    demo: bool = option(False, "", "Mark the model, and every answer, as not for clinical use.")
    silent: bool = option(False, "", "Start a silent trial of the model, for all its versions.")
    dry_run: bool = option(False, "", "Print what was understood, and stop.")

    @model_validator(mode="before")
    @classmethod
    def _set_aside(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Neither a held-out site nor the score that the model is compared with is a finding."""
        dropped = split_commas(given.get("drop", []))
        aside = [n for n in map(given.get, ("folds_by", "against")) if n and n not in dropped]
        return given | {"drop": [*dropped, *aside]} if aside else given

    @property
    def groupings(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [*self.subgroups, self.folds_by])))

    def stored(self, **changes: Any) -> dict[str, Any]:
        """The fields of a manifest: all that shaped it, and nothing about this run or machine."""
        return typed_options(self.model_dump(exclude_none=True) | changes)


class EvaluateOptions(ReportOptions, ModelOptions):
    out: Path = option(..., "DIR", "Where to write report.html and report.json.")
    recalibrate: bool = option(False, "", "Also write a new version, recalibrated to this data.")


def lasting(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """A version's options, less the period of its own files, and less any that the user gives in
    another unit."""
    options = {k: v for k, v in manifest.options.items() if k not in ("since", "until")}
    if options.get("outcome", {}).get("until", LAST_EVENT) != LAST_EVENT:
        del options["outcome"]["until"]
    return without_twins(options, given)


def without_twins(options: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A time that is given in days overrides one in hours, and the other way round."""
    for name in ("horizon", "look_back"):
        if given.keys() & (twins := {f"{name}_days", f"{name}_hours"}):
            options = {key: value for key, value in options.items() if key not in twins}
    return options


def inherited(
    manifest: Manifest,
    options: type[Options],
    given: Mapping[str, Any],
    *,
    but: Collection[str] = (),
) -> dict[str, Any]:
    """A version's options that also hold for another file, where the user gave none."""
    wanted = set(options.model_fields).difference(PER_FILE, given, but)
    return {key: value for key, value in lasting(manifest, given).items() if key in wanted}


def for_scoring(manifest: Manifest, given: Mapping[str, Any]) -> dict[str, Any]:
    """Every row is scored, and the vocabulary already knows which columns are not used."""
    own = inherited(manifest, CohortOptions, given, but=("exclude", "keep", "drop"))
    if not manifest.vocabulary.history and not any(
        map((own | dict(given)).get, ("long", "join", "since", "until"))
    ):
        own.pop("date", None)
    return own
