"""A program that uses the estimator. It prints what no change of recipe may alter.

The pin runs it with a release's code, and the test with today's, in a folder of pinned tables.
"""

import inspect
import json

import pandas as pd
import polars as pl

import service
from training import AmiNetClassifier

CALLS = ("fit", "predict", "predict_proba", "score", "explain", "save")
FOLLOW_UP = {"follow_up": "days", "horizon_days": 730, "positive": "relapse", "competing": "death"}


def used(name, X, y, groups=None, **parameters):
    model = AmiNetClassifier(steps=5, random_state=1, **parameters).fit(X, y, groups=groups)
    explained = model.explain(X.head(3))
    version = model.save(name, models_dir="saved", promote=True)
    saved = service.load_model(f"{name}@{version}", models_dir="saved")
    return {
        "classes": model.classes_.tolist(),
        "features": model.feature_names_in_.tolist(),
        "probabilities": model.predict_proba(X.head(3)).shape,
        "predicts_its_classes": set(model.predict(X)) <= set(model.classes_),
        "scores": 0 <= model.score(X, y) <= 1,
        "has_threshold": model.threshold_ is not None,
        "texts": [type(model.summary_).__name__, type(model.warnings_).__name__],
        "explained": dict.fromkeys(explained.columns, type(explained).__module__.split(".")[0]),
        "target": saved.predict(**saved.manifest.check.request)["target"]
        in (name, *model.classes_),
    }


def calls():
    binary, classes = pd.read_csv("binary.csv"), pl.read_ndjson("classes.jsonl")
    followed = pl.read_csv("followed.csv").drop("true_risk")
    return {
        "parameters": AmiNetClassifier().get_params(),
        "arguments": {
            call: dict.fromkeys(inspect.signature(getattr(AmiNetClassifier, call)).parameters)
            for call in CALLS
        },
        "binary": used(
            "binary", binary.drop(columns=["relapse", "patient"]), binary.relapse, binary.patient
        ),
        "classes": used("classes", classes.drop("dx"), classes["dx"]),
        "followed": used(
            "followed", followed.drop("status"), followed["status"], id="patient", **FOLLOW_UP
        ),
    }


if __name__ == "__main__":
    print(json.dumps(calls()))
