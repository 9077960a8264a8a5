"""Studies on the MIMIC-IV demo, checked row by row against ACES (Xu et al., ICLR 2025).

ACES needs a virtual environment of its own; docs/benchmarks.md has the command.

Example:
  python -m benchmarks.aces DATA/history --aces /tmp/aces/bin/aces-cli
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from benchmarks.measure import print_table
from training.cohort.history_reader import open_reader
from training.options import CohortOptions

RECORDS = "mimic_demo_meds.parquet"
KEY = ["subject_id", "prediction_time"]
PREDICATES = {
    "admission": {"code": {"regex": "^HOSPITAL_ADMISSION//"}},
    "discharge": {"code": {"regex": "^HOSPITAL_DISCHARGE//"}},
    "died": {"code": "HOSPITAL_DISCHARGE//DIED"},
    "death": {"code": "MEDS_DEATH"},
    "icu_in": {"code": {"regex": "^ICU_ADMISSION//"}},
    "icu_out": {"code": {"regex": "^ICU_DISCHARGE//"}},
}
HOSPITAL = {"start": "HOSPITAL_ADMISSION//*", "end": "HOSPITAL_DISCHARGE//*"}
ICU = {"start": "ICU_ADMISSION//*", "end": "ICU_DISCHARGE//*"}
DIED, COMPLETE = "HOSPITAL_DISCHARGE//DIED", "2300-01-01"


class Task(NamedTuple):
    study: dict[str, Any]
    trigger: str  # This and `windows` say the same to ACES.
    windows: dict[str, dict[str, Any]]


def window(start: str | None, end: str, **more: object) -> dict[str, Any]:
    return {"start": start, "end": end, "start_inclusive": False, "end_inclusive": True} | more


def none_of(*predicates: str) -> dict[str, str]:
    return dict.fromkeys(predicates, "(None, 0)")


TASKS = {
    "Readmission within 30 days of leaving alive": Task(
        {
            "horizon_days": 30,
            "stay": HOSPITAL,
            "index": {"at": "end", "min_age": 18, "without": DIED},
            "outcome": {"codes": "HOSPITAL_ADMISSION//*", "until": COMPLETE},
        },
        "discharge",
        {
            "before": window(None, "trigger", has=none_of("died"), index_timestamp="end"),
            "target": window("trigger", "start + 30d", label="admission"),
        },
    ),
    "Death in hospital, 48 hours after admission": Task(
        {
            "stay": HOSPITAL,
            "index": {"after_hours": 48},
            "outcome": {"codes": DIED, "during_stay": True},
        },
        "admission",
        {
            "gap": window(
                "trigger", "start + 48h", has=none_of("discharge"), index_timestamp="end"
            ),
            "target": window("gap.end", "start -> discharge", label="died"),
        },
    ),
    "Intensive care later in the stay, 24 hours after admission, with none before": Task(
        {
            "stay": HOSPITAL,
            "index": {"after_hours": 24, "without": "ICU_ADMISSION//*"},
            "outcome": {"codes": "ICU_ADMISSION//*", "during_stay": True},
        },
        "admission",
        {
            "gap": window(
                "trigger", "start + 24h", has=none_of("discharge"), index_timestamp="end"
            ),
            "before": window(None, "gap.end", has=none_of("icu_in")),
            "target": window("gap.end", "start -> discharge", label="icu_in"),
        },
    ),
    "Return to intensive care within 72 hours of leaving it alive": Task(
        {
            "horizon_hours": 72,
            "stay": ICU,
            "index": {"at": "end"},
            "outcome": {"codes": "ICU_ADMISSION//*", "until": COMPLETE},
        },
        "icu_out",
        {
            "before": window(None, "trigger", has=none_of("death"), index_timestamp="end"),
            "target": window("trigger", "start + 72h", label="icu_in"),
        },
    ),
}


def ours(task: Task, records: Path) -> pl.DataFrame:
    options = CohortOptions.of(task.study | {"events": {records.name: {"numeric_value": "value"}}})
    tables = open_reader(options, labelled=True).stream([records])
    found = pl.concat(table.records for table in tables).filter(pl.col("excluded").is_null())
    return found.select(
        subject_id=pl.col("id").cast(pl.Int64),
        prediction_time=pl.col("date").dt.replace_time_zone(None),
        ours="truth",
    )


def theirs(task: Task, records: Path, program: Path) -> pl.DataFrame:
    with tempfile.TemporaryDirectory() as scratch:
        config = {"predicates": PREDICATES, "trigger": task.trigger, "windows": task.windows}
        Path(scratch, "task.yaml").write_text(json.dumps(config))  # JSON is YAML.
        arguments = [f"cohort_dir={scratch}", "cohort_name=task", "data.standard=meds"]
        arguments.append(f"data.path={records.resolve()}")
        subprocess.run([program, *arguments], check=True, stdout=subprocess.DEVNULL)
        return pl.read_parquet(Path(scratch, "task.parquet")).select(*KEY, aces="boolean_value")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder of histories.")
    parser.add_argument("--aces", type=Path, required=True, help="The aces-cli program.")
    arguments = parser.parse_args()
    records, rows = arguments.data / RECORDS, []
    for name, task in TASKS.items():
        both = ours(task, records).join(theirs(task, records, arguments.aces), KEY, "full")
        counts = [f"{both[side].sum()} of {both[side].count()}" for side in ("ours", "aces")]
        rows.append([name, *counts, both["ours"].ne_missing(both["aces"]).sum()])
    print_table(["Study", "aminet: events of predictions", "ACES", "Rows that differ"], rows)
    if any(row[-1] for row in rows):
        raise SystemExit("Some rows differ.")


if __name__ == "__main__":
    main()
