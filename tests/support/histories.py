"""The made-up history of the `dated` model, as requests."""

from collections import defaultdict

from aminet.model.scorer import ONNX_FILE, REPORT_FILE
from aminet.model.store import ModelStore


def requests_of(events, labels):
    """A request for each prediction, with all of its patient's events: the later ones too."""
    by_patient = defaultdict(list)
    for row in events:
        value = float(row["numeric_value"]) if row["numeric_value"] else row["text_value"] or None
        event = {"time": row["time"], "code": row["code"], "unit": row["unit"]}
        by_patient[row["subject_id"]].append(
            {k: v for k, v in event.items() if v} | {"value": value}
        )
    return [
        {
            "patient_id": row["subject_id"],
            "as_of": row["prediction_time"],
            "events": by_patient[row["subject_id"]],
        }
        for row in labels
    ]


def with_history(models, version, *, promote=False, **changes):
    """A copy of `dated` with these changes to its history or, with none, as a model of a table."""
    store = ModelStore(models)
    model = store.load("dated")
    vocabulary = model.manifest.vocabulary
    history = vocabulary.history.model_copy(update=changes) if changes else None
    own = {"version": version, "vocabulary": vocabulary.model_copy(update={"history": history})}
    files = {file: (model.folder / file).read_bytes() for file in (ONNX_FILE, REPORT_FILE)}
    store.publish(model.manifest.model_copy(update=own), files, promote=promote)
    return store.load("dated", version)
