"""The next question, and the warning for findings that never go together."""

import re

import numpy as np
import pytest

from aminet.findings.vocabulary import Finding, Vocabulary
from aminet.model.manifest import Manifest
from aminet.model.questions import topics
from aminet.text import normalise
from service import RefusalError, load_model
from service.serving.jobs import ScoringJob
from tests.release.pin import HERE
from tests.support import cohorts

NAUSEA = {"model": "diagnosis", "symptoms": ["nausea"]}
WARDS = {"ward_a": 0.6, "ward_b": 0.37, "ward_c": 0.03}


def names(prediction):
    return [question["name"] for question in prediction["questions"]]


def answered(request, question, answer):
    if question["kind"] != "symptom":
        return request | {"values": request.get("values", {}) | {question["name"]: answer}}
    field = {"present": "symptoms", "absent": "absent"}[answer]
    return request | {field: [*request.get(field, ()), question["name"]]}


@pytest.fixture(scope="module")
def wards(tmp_path_factory):
    """One-hot wards, and a pregnancy that no man has."""
    folder, random = tmp_path_factory.mktemp("wards"), np.random.default_rng(0)
    rows = cohorts.trial(400)
    for row in rows:
        ward = random.choice(list(WARDS), p=list(WARDS.values()))
        row |= {name: "yes" if name == ward else "no" for name in WARDS}
        row["pregnant"] = "yes" if row["sex"] == "female" and random.random() < 0.3 else "no"
    cohorts.train(cohorts.write_csv(folder / "w.csv", rows), folder, name="wards", id="patient")
    return load_model("wards", models_dir=folder)


@pytest.mark.parametrize("request_", [NAUSEA, {"model": "trial", "symptoms": ["cough"]}])
def test_each_answer_leads_where_it_said_it_would(server, request_):
    questions = server.post("/predict", json=request_ | {"questions": 10}).json()["questions"]
    assert len(questions) >= 7
    for question in questions:
        assert sum(each["chance"] for each in question["answers"]) == pytest.approx(1)
        for each in question["answers"]:
            after = server.post(
                "/predict", json=answered(request_, question, each["answer"])
            ).json()
            assert (after["target"], after["unknown"]) == (each["target"], [])
            assert after["probability"] == pytest.approx(each["probability"], abs=1e-5)


def test_the_findings_that_carry_the_risk_come_first(trial):
    first = names(trial.predict(symptoms=["cough"], questions=5))
    assert set(first) == {
        *("missed doses", "insomnia", "substance use", "family support", "admissions")
    }
    assert names(trial.predict(symptoms=["cough"], questions=2)) == first[:2]


def test_the_question_tells_apart_the_classes_in_doubt(diagnosis):
    (best,) = names(diagnosis.predict(symptoms=["nausea"], questions=1))
    assert best not in [*cohorts.SIGNS["flu"], "rash"]


def test_nothing_given_denied_or_skipped_is_asked(trial):
    patient = {"symptoms": ["Insomnia"], "absent": ["missed doses"], "values": {"admissions": 0}}
    asked = trial.predict(**patient, skip=["FAMILY SUPPORT", "no such thing"], questions=10)
    every = {finding.name for finding in trial.manifest.vocabulary.findings}
    assert set(names(asked)) == every - {"insomnia", "missed doses", "admissions", "family support"}
    assert trial.predict(**patient, skip=list(every), questions=3)["questions"] == []
    kinds = {q["name"]: [each["answer"] for each in q["answers"]] for q in asked["questions"]}
    assert (kinds["sex"], kinds["rash"]) == (["female", "male"], ["present", "absent"])
    assert 18 < kinds["age"][0] < 40 < kinds["age"][1] < 58 < kinds["age"][2] < 80


def test_a_batch_asks_each_patient_their_own(server, diagnosis):
    patients = [NAUSEA | {"questions": 2}, NAUSEA, NAUSEA | {"questions": 3, "skip": ["aura"]}]
    first, plain, last = server.post("/predict/batch", json={"patients": patients}).json()[
        "results"
    ]
    assert plain["questions"] is None
    assert names(first) == names(diagnosis.predict(symptoms=["nausea"], questions=2))
    assert names(last) == names(diagnosis.predict(symptoms=["nausea"], questions=3, skip=["aura"]))
    assert server.get(f"/predictions/{first['id']}").json()["questions"] == first["questions"]


@pytest.mark.parametrize("count", [-1, 11, 2.5, "3"])
def test_a_bad_count_is_refused(server, trial, count):
    refusal = server.post("/predict", json=NAUSEA | {"questions": count})
    assert (refusal.status_code, refusal.json()["errors"][0]["field"]) == (422, "questions")
    with pytest.raises(RefusalError, match="0 to 10"):
        trial.predict(symptoms=["cough"], questions=count)


def test_every_further_bag_counts_as_work(trial):
    bag = trial.encoder.encode(cohorts.PATIENT)
    asked = trial.predict(**cohorts.PATIENT, questions=10)["questions"]
    bags = sum(each["answer"] != "absent" for question in asked for each in question["answers"])
    plain, asking = (ScoringJob.of(trial, bag, False, trial.asking(count, ())) for count in (0, 10))
    assert asking.work >= plain.work + bags * (len(bag.instances) + 1) ** 2


def test_an_older_version_gives_null():
    old = load_model("classes", models_dir=HERE / "50e495a" / "models")
    answer = old.predict(symptoms=["headache"], questions=3)
    assert (answer["questions"], answer["differential"]) == (None, None)


def test_what_is_ruled_out_is_not_asked(wards):
    open_to = {"pregnant", *WARDS}
    skip = [f.name for f in wards.manifest.vocabulary.findings if f.name not in {"sex", *open_to}]

    def asked(**patient):
        return set(names(wards.predict(**patient, skip=skip, questions=10)))

    assert asked(values={"sex": "female"}) == open_to
    assert asked(values={"sex": "male"}) == set(WARDS)
    assert asked(symptoms=["pregnant"]) == set(WARDS)
    for ward in WARDS:
        assert asked(symptoms=[ward]) == {"sex", "pregnant"}


def test_findings_that_never_went_together_are_warned_of(wards, tmp_path):
    def warned(**patient):
        warnings = wards.predict(**patient)["warnings"]
        return [each["message"] for each in warnings if each["code"] == "never_together"]

    assert warned(symptoms=["ward_c", "ward_b"]) == [
        "No training patient had 'ward_b' with 'ward_c'. Check the entry."
    ]
    assert "'sex' = 'male'" in warned(symptoms=["pregnant"], values={"sex": "male"})[0]
    assert warned(symptoms=["ward_a", "pregnant", "cough"], values={"sex": "female"}) == []

    models = wards.folder.parents[1]
    rows = cohorts.read_csv(models / "w.csv")[:40]
    rows[-1] |= {"ward_a": "yes", "ward_b": "yes"}
    cohorts.write_csv(tmp_path / "new.csv", rows)
    cohorts.run("score", "wards", "new.csv", "--models-dir", models, "--out", "s.csv", cwd=tmp_path)
    flagged = ["never_together" in row["warnings"] for row in cohorts.read_csv(tmp_path / "s.csv")]
    assert flagged == [False] * 39 + [True]


def test_no_stored_count_is_small_or_exact(wards, diagnosis):
    for model in (wards, diagnosis):
        patterns = Manifest.model_validate_json(model.manifest.model_dump_json()).patterns
        counts = [n for t in patterns.tallies for n in (t.patients, *t.by_class.values())]
        assert {n % 5 for n in counts + patterns.class_sizes} == {0}
        assert min(counts) >= 5


def test_a_concept_and_the_sexes_are_asked_about_once():
    model = load_model("synthea-mortality", models_dir=HERE.parents[1] / "models")

    def asked(**patient):
        found = names(model.predict(**patient, skip=others, questions=10))
        return sorted(re.split("[,:]", name)[0] for name in found)

    every = [finding.name for finding in model.manifest.vocabulary.findings]
    others = [name for name in every if not name.startswith(("Sex", "Systolic"))]
    assert asked(symptoms=["Stroke"]) == ["Sex", "Systolic Blood Pressure"]
    assert asked(absent=["Sex: male"], values={"Systolic Blood Pressure, last": 150}) == []
    others += ["Sex: female", "Systolic Blood Pressure, highest"]
    assert asked(symptoms=["Stroke"]) == []


def test_two_names_for_one_thing_share_a_topic():
    same = [("Dizzy", "Dizziness"), ("Dyspnoea", "Shortness of breath"), ("sex_male", "sex_female")]
    apart = ["Fever", "Temperature", "ward_a", "ward_b", "Chest pain", "Back pain"]
    every = [*(name for pair in same for name in pair), *apart]
    found = topics(
        Vocabulary(findings=[Finding(name=n, kind="symptom", shares=[1]) for n in every])
    )
    assert all(found[normalise(one)] == found[normalise(other)] for one, other in same)
    assert len(set(found.values())) == len(same) + len(apart)


@pytest.mark.parametrize("said", [{}, {"symptoms": ["purple toenails"]}, {"values": {"age": None}}])
@pytest.mark.parametrize("name", ["everyday-diagnoses", "diabetes", "ward-deterioration"])
def test_with_no_known_finding_there_are_questions_and_no_risk_or_record(demos, name, said):
    logged, request = demos.logged_ids(), {"model": name, **said}
    assert demos.post("/predict", json=request).json()["code"] == "no_known_findings"
    first = demos.post("/predict", json=request | {"questions": 3}).raise_for_status().json()
    assert [first[n] for n in ("id", "probability", "target", "flagged", "differential")] == [
        None
    ] * 5
    assert [each["name"] for each in first["unknown"]] == said.get("symptoms", [])
    assert len(first["questions"]) == 3
    assert {a["probability"] for q in first["questions"] for a in q["answers"]} == {None}
    batch = demos.post("/predict/batch", json={"patients": [request | {"questions": 3}]})
    assert batch.json()["results"] == [first]
    assert demos.logged_ids() == logged
    model = load_model(name, models_dir=HERE.parents[1] / "models")
    assert names(model.predict(**said, questions=2, skip=names(first)[:1])) == names(first)[1:]


def test_the_first_question_is_the_one_that_tells_most(demos):
    first = demos.post("/predict", json={"model": "diabetes", "questions": 2}).json()
    assert {name.lower() for name in names(first)} == {"polyuria", "polydipsia"}


def test_after_only_denials_it_asks_about_what_they_leave_likely():
    """Each no makes the other diagnoses' symptoms likelier, whatever the network makes of it."""
    model = load_model("everyday-diagnoses")

    def chance_of_headache(*denied):
        symptoms = {each.name for each in model.manifest.vocabulary.findings}
        skipped = sorted(symptoms - {"Headache", *denied})
        (question,) = model.predict(absent=list(denied), skip=skipped, questions=1)["questions"]
        return question["answers"][0]["chance"]

    assert chance_of_headache("Cough", "Abdominal pain") > 1.1 * chance_of_headache()
    assert chance_of_headache("Sensitivity to light") < chance_of_headache()
