"""Write a made-up cohort with known risk factors, to try training without patients' data.

Example:
  python -m training.synthetic cohort.csv
  python -m training.fit cohort.csv --label relapse --id patient --name trial

With --follow-up, some die first and some leave early, and `true_risk` is each patient's chance of
relapse within two years:
  python -m training.synthetic followed.csv --follow-up
  python -m training.fit followed.csv --id patient --drop true_risk --name followed \\
      --label status --positive relapse --competing death --follow-up days --horizon-days 730

With --history, a folder gets dated events, and the predictions to learn from them:
  python -m training.synthetic history --history
  python -m training.fit history/events.csv --at history/labels.csv --name dated \\
      --look-back-days 365

With --ward, a folder gets a flowsheet of vital signs, and a file of stays:
  python -m training.synthetic ward --ward
  python -m training.fit ward --config models/ward-deterioration.toml --name ward

For a file named .hl7, the same ward is written as its hospital's feed:
  python -m training.synthetic ward.hl7 --ward

With --diagnoses, each has one of several everyday diagnoses, and symptoms present and denied:
  python -m training.synthetic visits.csv --diagnoses
  python -m training.fit visits.csv --label diagnosis --id patient --name visits
"""

import csv
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from aminet.codes import BIRTH, SYSTEMS
from aminet.drafts import replacing
from training.cli import command
from training.sources.synthetic import DIAGNOSES, WARNING_HOURS, make_visits, make_ward
from training.sources.synthetic_feed import ward_messages

# Each symptom's frequency, and what it adds to the log-odds of relapse.
SYMPTOMS = {
    "missed doses": (0.25, 2.0),
    "insomnia": (0.3, 1.3),
    "substance use": (0.15, 1.5),
    "family support": (0.45, -1.5),
    **dict.fromkeys(("headache", "nausea", "cough", "dizziness", "back pain", "rash"), (0.25, 0.0)),
}
PER_ADMISSION = 0.5
INTERCEPT = -3.3
# With follow-up. Hazards are over the horizon, and constant in time.
HORIZON_DAYS, RELAPSE_HAZARD, DEATH_HAZARD, LEAVING_HAZARD = 730, 0.7, 0.6, 1.7
# In a history. Each diagnosis or drug has its name, its frequency in the year before the
# prediction, and what it then adds to the log-odds of admission. At other times it adds nothing.
LOOK_BACK_DAYS = 365
SNOMED, LOINC, RXNORM = SYSTEMS["SNOMED"], SYSTEMS["LOINC"], SYSTEMS["RxNorm"]
CODES = {
    f"{SNOMED}|84114007": ("Heart failure", 0.2, 2.0),
    f"{SNOMED}|44054006": ("Type 2 diabetes", 0.3, 1.2),
    f"{SNOMED}|195967001": ("Asthma", 0.25, 0.0),
    f"{SNOMED}|25064002": ("Headache", 0.25, 0.0),
    f"{RXNORM}|29046": ("Lisinopril", 0.35, -1.0),
}
CREATININE, SODIUM, SMOKING = f"{LOINC}|2160-0", f"{LOINC}|2951-2", f"{LOINC}|72166-2"
PER_CREATININE = 2.0  # For each mg/dL by which the year's highest is above 1.
EVENT_COLUMNS = ("subject_id", "time", "code", "numeric_value", "text_value", "unit", "description")


def make_cohort(patients: int, seed: int) -> list[dict[str, str]]:
    """Age, sex and sodium carry no risk. A fifth of sodium results are missing."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(1, patients + 1):
        has = {name: random.random() < share for name, (share, _) in SYMPTOMS.items()}
        admissions = int(random.poisson(1.2))
        logit = INTERCEPT + PER_ADMISSION * admissions
        logit += sum(weight for name, (_, weight) in SYMPTOMS.items() if has[name])
        rows.append(
            {
                "patient": f"P{number:06}",
                "age": str(random.integers(18, 81)),
                "sex": str(random.choice(["female", "male"])),
                "admissions": str(admissions),
                "sodium": f"{random.normal(140, 3):.1f}" if random.random() < 0.8 else "",
                **{name: "yes" if present else "no" for name, present in has.items()},
                "relapse": "yes" if random.logistic() < logit else "no",
            }
        )
    return rows


def true_logit(row: dict[str, str]) -> float:
    """Of a row of `make_cohort`."""
    planted = sum(weight for name, (_, weight) in SYMPTOMS.items() if row[name] == "yes")
    return INTERCEPT + PER_ADMISSION * int(row["admissions"]) + planted


def make_threshold_cohort(patients: int, seed: int) -> list[dict[str, str]]:
    """About 6% have an event that thresholds on several skewed results decide, but for a few
    wrong labels. Six results, age and the symptoms say nothing."""
    random = np.random.default_rng([seed, 4])
    normal = random.normal(size=(patients, 12)) * 0.85 + random.normal(size=(patients, 1)) * 0.53
    a, b, c, d, e, f, *_ = results = np.round(np.exp(normal.T / 2) * 10, 1)
    events = ((a < 4.9) & (b > 5.5) & (c < 13)) | ((d > 30) & (e < 19)) | ((f > 22) & (b < 9))
    events ^= random.random(patients) < np.where(events, 0.03, 0.002)
    return [
        {"patient": f"P{number:06}", "age": str(random.integers(18, 91))}
        | {f"result {name}": f"{value:g}" for name, value in zip("abcdefghijkl", own, strict=True)}
        | {
            name: "yes" if random.random() < share else "no"
            for name, (share, _) in SYMPTOMS.items()
        }
        | {"event": "yes" if event else "no"}
        for number, (own, event) in enumerate(zip(results.T, events, strict=True), start=1)
    ]


def make_followed_cohort(patients: int, seed: int) -> list[dict[str, str]]:
    """Half of each planted weight is a log hazard ratio of relapse, and age raises that of death.

    Within the horizon about a third would die first, and about half leave before either event.
    """
    random, rows = np.random.default_rng([seed, 1]), make_cohort(patients, seed)
    for row in rows:
        planted = true_logit(row) - INTERCEPT
        relapse = RELAPSE_HAZARD * np.exp((planted - 1) / 2)
        death = DEATH_HAZARD * np.exp((int(row["age"]) - 50) / 40)
        days = np.ceil(
            HORIZON_DAYS * random.exponential([1 / relapse, 1 / death, 1 / LEAVING_HAZARD])
        )
        del row["relapse"]
        row["status"] = ("relapse", "death", "censored")[days.argmin()]
        row["days"] = f"{days.min():.0f}"
        row["true_risk"] = f"{relapse / (relapse + death) * -np.expm1(-relapse - death):.4f}"
    return rows


def make_history(patients: int, seed: int) -> tuple[list[dict[str, str]], list[dict[str, str]]]:
    """Events in MEDS's columns, and a prediction for each patient.

    Most of those who are admitted get a diagnosis of kidney failure afterwards, which a model
    that saw past its prediction would find.
    """
    random, events, labels = np.random.default_rng([seed, 2]), [], []
    for number in range(1, patients + 1):
        patient = f"P{number:06}"
        as_of = datetime(2022, 1, 1) + timedelta(minutes=int(random.integers(2 * 365 * 1440)))
        own, is_admitted = _events_around(as_of, random)
        events += [dict(zip(EVENT_COLUMNS, (patient, *each), strict=True)) for each in own]
        label = str(is_admitted).lower()
        labels.append(
            {"subject_id": patient, "prediction_time": as_of.isoformat(), "boolean_value": label}
        )
    return events, labels


def _events_around(
    as_of: datetime, random: np.random.Generator
) -> tuple[list[tuple[str, ...]], bool]:
    def time(first_day: int, last_day: int) -> str:
        minutes = int(random.integers(first_day * 1440, last_day * 1440))
        return (as_of + timedelta(minutes=minutes)).isoformat()

    events: list[tuple[str, ...]] = [
        (time(-80 * 365, -19 * 365)[:10], BIRTH, "", "", "", ""),
        ("", f"GENDER//{random.choice(['F', 'M'])}", "", "", "", ""),
    ]
    logit, recent = -2.2, (2 - LOOK_BACK_DAYS, -1)
    for days in ((-3 * LOOK_BACK_DAYS, -LOOK_BACK_DAYS - 2), recent, (2, 180)):
        for code, (name, share, weight) in CODES.items():
            if random.random() < share:
                events.append((time(*days)[:10], code, "", "", "", name))
                logit += weight * (days == recent)
        results = np.round(random.lognormal(random.normal(0, 0.25), 0.15, random.poisson(2)), 2)
        events += [(time(*days), CREATININE, f"{r:g}", "", "mg/dL", "Creatinine") for r in results]
        if days == recent and len(results):
            logit += PER_CREATININE * (results.max() - 1)
        if random.random() < 0.6:
            sodium = f"{random.normal(140, 3):.0f}"
            events.append((time(*days), SODIUM, sodium, "", "mmol/L", "Sodium"))
        if random.random() < 0.5:
            status = str(random.choice(["Never smoker", "Former smoker", "Current smoker"]))
            events.append((time(*days), SMOKING, "", status, "", "Smoking status"))
    is_admitted = bool(random.logistic() < logit)
    if is_admitted and random.random() < 0.8:
        events.append((time(0, 30), f"{SNOMED}|14669001", "", "", "", "Acute kidney failure"))
    return sorted(events), is_admitted


def write_history(folder: Path, patients: int, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(("events", "labels"), make_history(patients, seed), strict=True):
        _write(folder / f"{name}.csv", rows)


def write_ward(folder: Path, patients: int, seed: int) -> None:
    if folder.suffix.lower() == ".hl7":
        with replacing(folder) as draft:
            draft.write_bytes("\n".join(ward_messages(*make_ward(patients, seed))).encode())
        return
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(("flowsheet", "stays"), make_ward(patients, seed), strict=True):
        _write(folder / f"{name}.csv", rows)


def _write(path: Path, rows: list[dict[str, str]]) -> None:
    with replacing(path) as draft, draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def main() -> None:
    parser = command.new_parser("synthetic", __doc__)
    parser.add_argument("out", type=Path, metavar="FILE.csv", help="Or a folder, for records.")
    parser.add_argument("--patients", type=int, default=2000, metavar="N", help="Default: 2000.")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="Same seed, same patients."
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--follow-up", action="store_true", help="With times, and censoring.")
    form.add_argument("--history", action="store_true", help="As events.csv and labels.csv.")
    form.add_argument("--ward", action="store_true", help="As flowsheet.csv and stays.csv.")
    form.add_argument("--diagnoses", action="store_true", help="With several diagnoses.")
    arguments = parser.parse_args()
    if not 0 < arguments.patients <= 10**6 or arguments.seed < 0:
        parser.error("--patients is 1 to 1,000,000, and --seed is 0 or more.")
    if (arguments.history or arguments.ward) and arguments.patients > 10**5:
        parser.error("With --history or --ward, --patients is 100,000 at most.")
    if arguments.ward:
        write_ward(arguments.out, arguments.patients, arguments.seed)
        print(f"Wrote {arguments.patients:,} made-up patients' stays to {arguments.out}.")
        print(f"Vital signs drift for up to {WARNING_HOURS} hours before a deterioration.")
        return
    if arguments.history:
        write_history(arguments.out, arguments.patients, arguments.seed)
        planted = [f"{name} {weight:+g}" for name, _, weight in CODES.values() if weight]
        planted.append(f"each mg/dL of the highest creatinine {PER_CREATININE:+g}")
        print(f"Wrote {arguments.patients:,} made-up patients' events to {arguments.out}.")
        print(f"Planted log-odds, within {LOOK_BACK_DAYS} days: {', '.join(planted)}.")
        return
    if arguments.diagnoses:
        _write(arguments.out, make_visits(arguments.patients, arguments.seed))
        print(f"Wrote {arguments.patients:,} made-up patients to {arguments.out}.")
        print(f"The label is `diagnosis`: {', '.join(DIAGNOSES)}.")
        return
    make = make_followed_cohort if arguments.follow_up else make_cohort
    rows = make(arguments.patients, arguments.seed)
    _write(arguments.out, rows)
    label, scale = ("status", 0.5) if arguments.follow_up else ("relapse", 1)
    planted = [f"{name} {weight * scale:+g}" for name, (_, weight) in SYMPTOMS.items() if weight]
    planted.append(f"each admission {PER_ADMISSION * scale:+g}")
    print(f"Wrote {len(rows):,} made-up patients to {arguments.out}. The label is `{label}`.")
    if arguments.follow_up:
        print(f"Planted log hazard ratios: {', '.join(planted)}.")
        print(f"Follow-up is in `days`. Drop `true_risk`, the risk within {HORIZON_DAYS} days.")
    else:
        print(f"Planted log-odds: {', '.join(planted)}.")


if __name__ == "__main__":
    command.run(main)
