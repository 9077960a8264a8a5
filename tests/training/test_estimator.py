"""The Python API: `AmiNetClassifier`, and `load_model` on a frame's rows."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from aminet.study.definition import Study
from service import AminetError, load_model
from tests.support import cohorts
from training import AmiNetClassifier
from training.cohort.labels import ClassLabels, EventLabels
from training.nets.blocks import cross_entropy
from training.options import FitOptions
from training.pipeline import learn
from training.recipes import distillation
from training.recipes.training_set import Trained

TABLE = pd.DataFrame(cohorts.trial(300)).replace("", None).astype({"age": int, "sodium": float})
X, Y = TABLE.drop(columns=["patient", "relapse"]), TABLE["relapse"]


@pytest.fixture(scope="module")
def fitted():
    return AmiNetClassifier(steps=40).fit(X, Y, groups=TABLE["patient"])


def test_its_parameters_are_the_options_of_fit():
    about_files = {"label", "sheet", "member", "encoding", "predictions", "dry_run", "parent"}
    about_files |= {"silent", "table", "query", "schemas"}
    about_files |= {
        "at",
        "scheduler",
        "events",
        "lag_hours",
        *Study.model_fields.keys() - {"horizon_days"},
    }
    options = set(FitOptions.model_fields) - about_files - {"name", "models_dir", "promote", "seed"}
    assert set(AmiNetClassifier().get_params()) == options | {"random_state"}


def test_it_trains_the_model_that_the_command_trains(fitted, tmp_path):
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    cohorts.train(tmp_path / "t.csv", tmp_path, name="command", id="patient", steps=40)
    fitted.save("notebook", models_dir=tmp_path)
    ours, theirs = (load_model(name, models_dir=tmp_path) for name in ("notebook", "command"))
    assert ours.manifest.onnx_sha256 == theirs.manifest.onnx_sha256
    assert "Risk of notebook" in (ours.folder / "report.html").read_text()
    again = cohorts.run(
        "fit", "t.csv", "--from", "notebook", "--models-dir", ".", "--dry-run", cwd=tmp_path
    )
    assert "300 patients" in again.stdout


def test_the_relapse_cohort_is_served_as_predict_proba_scores_it(clinical, serve, models):
    table = pl.read_excel(clinical / "schizophrenia_relapse.xlsx")
    frame = pd.DataFrame(table.drop("y").to_dict(as_series=False))
    model = AmiNetClassifier(steps=20).fit(frame, table["y"].to_numpy())
    version = model.save("relapse", models_dir=models)
    server = serve(default_model="relapse")
    answers = [
        server.post("/predict", json={"values": r}).json() for r in frame[:40].to_dict("records")
    ]
    assert {answer["version"] for answer in answers} == {version}
    assert [a["probability"] for a in answers] == pytest.approx(
        model.predict_proba(frame[:40])[:, 1], abs=1e-6
    )
    assert [a["flagged"] for a in answers] == model.predict(frame[:40]).tolist()


def test_a_series_with_gaps_is_a_request_and_explain_agrees(fitted, tmp_path):
    fitted.save("m", models_dir=tmp_path)
    saved, some = load_model("m", models_dir=tmp_path), X[:6].convert_dtypes()
    some.loc[0, ["sex", "age", "cough"]] = pd.NA
    explained = fitted.explain(some)
    for number, (_, row) in enumerate(some.iterrows()):
        for values in (row, row.map(lambda cell: np.nan if cell is pd.NA else cell)):
            answer = saved.predict(values=values)
            assert answer["unknown"] == []
            assert answer["probability"] == pytest.approx(
                fitted.predict_proba(some)[number, 1], abs=1e-6
            )
        own = explained[explained["record"] == number]
        expected = {each["name"]: each["contribution"] for each in answer["findings"]}
        assert dict(zip(own["finding"], own["contribution"], strict=True)) == pytest.approx(
            expected, abs=1e-5
        )


def test_polars_lists_and_long_frames_give_the_same_numbers(fitted):
    expected = fitted.predict_proba(X)
    symptoms = [name for name in X if set(X[name]) == {"yes", "no"}]
    lists = X.drop(columns=symptoms).assign(
        symptoms=[[s for s in symptoms if row[s] == "yes"] for _, row in X.iterrows()]
    )
    for frame in (pl.DataFrame(X.to_dict("list"), strict=False), lists):
        model = AmiNetClassifier(steps=40).fit(frame, Y, groups=TABLE["patient"])
        assert model.predict_proba(frame) == pytest.approx(expected)
    long = TABLE.melt(["patient", "relapse"], var_name="item", value_name="result")
    model = AmiNetClassifier(steps=40, id="patient", long="item", value="result")
    assert model.fit(long.drop(columns="relapse"), Y).predict_proba(long) == pytest.approx(expected)
    by_row = model.fit(long, long["relapse"]).predict_proba(long)
    assert by_row == pytest.approx(np.tile(expected, (X.shape[1], 1)))


def test_columns_follow_classes_whichever_is_the_event(fitted):
    words = Y.map({"yes": "relapsed", "no": "well"})
    model = AmiNetClassifier(steps=40, positive="relapsed").fit(X, words, TABLE["patient"])
    assert model.classes_.tolist() == ["relapsed", "well"]
    assert model.predict_proba(X) == pytest.approx(fitted.predict_proba(X)[:, ::-1])
    assert ((model.predict(X) == "relapsed") == (fitted.predict(X) == "yes")).all()
    signs = pd.DataFrame(cohorts.diagnoses(150))
    codes = signs.pop("dx").map({"flu": 10, "migraine": 9, "胃炎": 1})
    several = AmiNetClassifier(steps=60).fit(signs, codes)
    assert several.classes_.tolist() == [1, 9, 10]
    assert (several.classes_[several.predict_proba(signs).argmax(axis=1)] == codes).mean() > 0.8


def test_it_is_silent_and_leaves_no_trace(capfd, tmp_path, monkeypatch):
    def state():
        flushes = not torch.tensor(1e-40, dtype=torch.float32).mul(1.0).item()
        settings = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        return torch.get_rng_state().tolist(), np.random.get_state()[2], flushes, settings

    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    with torch.no_grad():
        before = state()
        model = AmiNetClassifier(steps=2, folds=2).fit(X, Y)
        assert state() == before
    torch.set_num_threads(threads)
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])
    assert "Too few events" in model.warnings_[0]


def test_clone_pipelines_cross_validation_and_pickling(fitted):
    stored = pickle.dumps(fitted)
    assert b"P000" not in stored
    assert (pickle.loads(stored).predict_proba(X) == fitted.predict_proba(X)).all()
    pipeline = make_pipeline(
        FunctionTransformer(lambda frame: frame.drop(columns="rash")), clone(fitted)
    )
    assert cross_val_score(pipeline, X, Y, cv=2, scoring="roc_auc").mean() > 0.65


@pytest.mark.parametrize(
    ("frame", "parameters", "message"),
    [
        (
            X.assign(age=X["age"].astype(object).mask(X.index == 7, "old")),
            {},
            "row 7: 'old' in 'age'.*`missing`",
        ),
        (X, {"categorical": ["sx"]}, "`categorical`: no column 'sx'"),
        (X, {"threshold": "high"}, "`threshold`"),
        (X[:10], {}, "10 samples, and y has 300"),
    ],
)
def test_bad_input_names_the_column_and_the_parameter(frame, parameters, message):
    with pytest.raises(ValueError, match=message) as caught:
        AmiNetClassifier(**parameters).fit(frame, Y)
    assert isinstance(caught.value, AminetError)


def test_other_columns_or_units_are_not_scored_in_silence(fitted):
    with pytest.raises(ValueError, match="lacks 'insomnia'"):
        fitted.predict_proba(X.rename(columns={"insomnia": "sleep"}))
    with pytest.warns(UserWarning, match="'age' is outside the training range"):
        fitted.predict_proba(X.assign(age=12 * X["age"]))


NOT_APPLICABLE = {"check_array_api_input": "Cells are read as a table's, on the CPU."}


@pytest.fixture
def toy_sized(monkeypatch):
    """The checks fit dozens of toy tables: too small to be cohorts, and too many for a teacher."""

    def on_the_labels(data):
        network = distillation.new_network(data.vocabulary.size, data.outputs)
        optimiser = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(data.steps):
            optimiser.zero_grad()
            logits = network.run(data.bags).logits
            cross_entropy(logits, torch.tensor(data.y)).backward()
            optimiser.step()
        return Trained(network, logits.detach().numpy(), data.labels)

    monkeypatch.setitem(learn.RECIPES, "default", on_the_labels)
    monkeypatch.setattr(learn, "PARITY_SHAPES", ())
    for labels in (EventLabels, ClassLabels):
        monkeypatch.setattr(labels, "fewest", 1)


# At a half, `predict` gives the likelier class, as the checks assume.
@parametrize_with_checks([AmiNetClassifier(steps=12, threshold="risk=0.5")])
@pytest.mark.filterwarnings("ignore:.* is outside the training range")
def test_scikit_learns_own_checks(estimator, check, toy_sized):
    if check.func.__name__ in NOT_APPLICABLE:
        with pytest.raises(Exception):  # noqa: B017, PT011
            check(estimator)
    else:
        check(estimator)
