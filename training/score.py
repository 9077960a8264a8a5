"""Score a table of patients with a saved model: one row of CSV for each record, in order.

Example:
  python -m training.score relapse patients.csv --id patient --out scores.csv
"""

import sys

from aminet.drafts import replacing
from aminet.errors import AminetError
from aminet.model import store
from training.cli import command
from training.cli.command import PrintedProgress
from training.options import ScoreOptions, for_scoring


def main() -> None:
    name, paths, given = command.parse("score", __doc__, ScoreOptions, model="MODEL[@VERSION]")
    model = store.load_model(name, models_dir=ScoreOptions.of(given).folder)
    options = ScoreOptions.over(for_scoring(model.manifest, given), given)
    command.check_out("--out", options.out, [*paths, *options.at])

    from training.cohort.coverage import Coverage
    from training.cohort.history_reader import open_reader
    from training.pipeline.score_sheet import score_stream, write_predictions, write_rows

    vocabulary = model.manifest.vocabulary
    for_meds = bool(vocabulary.history) and options.out.suffix.lower() == ".parquet"
    if for_meds and model.manifest.target.classes:
        raise AminetError("MEDS has predictions of one event, not classes. Use --out FILE.csv.")
    reader = open_reader(options, vocabulary, PrintedProgress(), labelled=False)
    coverage = Coverage(vocabulary, reader.provenance, reader.options)
    records = scored = 0
    parts = []
    with replacing(options.out) as draft, draft.open("wb") as file:
        for rows in score_stream(model, reader, paths, coverage, options.unknown):
            if for_meds:
                parts.append(rows)
            else:
                write_rows(rows, file, reader.provenance.role_columns)
            records, scored = records + len(rows), scored + rows["probability"].count()
        if for_meds:
            reader.provenance.notes += write_predictions(parts, file, options)
    for warning in (*reader.provenance.notes, *coverage.warnings()):
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"Read {', '.join(reader.provenance.sources)}")
    for reason, count in reader.provenance.rows_left_out.items():
        print(f"Left out, {reason}: {count:,}")
    print(f"Scored {scored:,} of {records:,} records, into {options.out}")
    if not records:
        raise AminetError("The study makes no prediction for these records.")
    if not scored:
        raise AminetError("No record could be scored. The `problem` column says why.")


if __name__ == "__main__":
    command.run(main)
