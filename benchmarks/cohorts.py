"""The public clinical cohorts, each with the options that it is read with."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from aminet.arrays import Array
from training.cohort.cohort import Cohort, read_cohort
from training.options import CohortOptions


@dataclass(frozen=True)
class Study:
    files: list[Path]
    options: CohortOptions
    # The rows of a published test set, which replace cross-validation.
    test: pl.Expr | None = None
    seeds: tuple[int, ...] = (0,)

    def read(self) -> Cohort:
        return read_cohort(self.files, self.options)

    def flags(self) -> Iterator[str]:
        """The options, as they would be typed."""
        for name, value in self.options.model_dump(exclude_defaults=True).items():
            yield f"--{name.replace('_', '-')}"
            if value is not True:
                yield ",".join(value) if isinstance(value, list) else str(value)

    def test_rows(self, cohort: Cohort) -> Array | None:
        if self.test is None:
            return None
        return np.asarray(cohort.table.records.select(self.test).to_series())


def studies(folder: Path) -> dict[str, Study]:
    roles = pl.read_csv(folder / "mi_complications_columns.csv")
    admission = roles.filter(role="admission")["column"].to_list()
    infarction = [folder / "mi_complications.csv"]
    histories = folder.parent / "history"
    published = pl.col("source").str.ends_with("_test.jsonl")
    return {
        "relapse": Study(
            [folder / "schizophrenia_relapse.xlsx"], CohortOptions(label="y"), seeds=(0, 1, 2)
        ),
        "infarction-relapse": Study(infarction, CohortOptions(label="REC_IM", keep=admission)),
        "infarction-death": Study(
            infarction, CohortOptions(label="LET_IS", positive=list("1234567"), keep=admission)
        ),
        "thyroid": Study(
            [folder / "thyroid_recurrence.csv"],
            CohortOptions(label="Recurred", drop=["Response"], drop_duplicates=True),
        ),
        "early-diabetes": Study(
            [folder / "early_diabetes.csv"], CohortOptions(label="class", drop_duplicates=True)
        ),
        **{
            name: Study(
                [folder / f"{name}_train.jsonl", folder / f"{name}_test.jsonl"],
                CohortOptions(label="diagnosis"),
                published,
            )
            for name in ("mdd", "muzhi")
        },
        "icu": Study(
            [histories / "icu_events.parquet"],
            CohortOptions(at=histories / "icu_labels.csv", look_back_days=2),
        ),
        "diabetes-130": Study(
            [folder / "diabetes_130.zip"],
            CohortOptions(
                label="readmitted",
                positive=["<30"],
                id="patient_nbr",
                encounter="encounter_id",
                exclude=["discharge_disposition_id=11,13,14,19,20,21"],
            ),
            pl.col("id").cast(pl.Int64) % 5 == 0,
        ),
    }
