"""A denial is evidence about the patient, and not about what a doctor chose to ask."""

from pathlib import Path

import numpy as np
import pytest

from service import load_model
from tests.support.cohorts import read, train, write_jsonl
from training.recipes.augment import Consultations

SIGNS = {"lung": ["cough", "wheeze", "phlegm"], "gut": ["nausea", "cramps", "bloating"]}
SIGNS["head"] = ["aura", "vertigo", "stiff neck"]
KINDS = {
    "classes": {"label": "dx"},
    "binary": {"label": "dx", "positive": ["lung"]},
    "follow-up": {"label": "dx", "positive": ["lung"], "follow_up": "days", "horizon_days": 90},
}


def visits(count=900):
    """The doctor asks only about the signs of the true diagnosis, so only those are denied."""
    random, rows = np.random.default_rng(0), []
    for number in range(count):
        name = list(SIGNS)[number % 3]
        present = [
            sign
            for of, signs in SIGNS.items()
            for sign in signs
            if random.random() < (0.5 if of == name else 0.08)
        ]
        absent = [sign for sign in SIGNS[name] if sign not in present]
        days = int(random.integers(1, 80)) + 100 * (name != "lung")
        symptoms = [*present, *["tired"] * (random.random() < 0.7)]
        rows.append({"symptoms": symptoms, "absent": absent, "dx": name, "days": days})
    return rows


def trained(folder, kind, **options):
    drop = [] if kind == "follow-up" else ["days"]
    table = write_jsonl(folder / "visits.jsonl", visits())
    train(table, folder, name="m", steps=250, drop=drop, **KINDS[kind] | options)
    return load_model("m", models_dir=folder)


def lung(model, **findings):
    answer = model.predict(**findings)
    return answer["probabilities"]["lung"] if "probabilities" in answer else answer["probability"]


def codes(model, **findings):
    return [warning["code"] for warning in model.predict(**findings)["warnings"]]


@pytest.mark.parametrize("kind", KINDS)
def test_denying_a_diseases_signs_speaks_against_it(tmp_path, kind):
    model, every = trained(tmp_path, kind), [sign for each in SIGNS.values() for sign in each]
    assert lung(model, symptoms=["tired"], absent=SIGNS["lung"]) < lung(model, symptoms=["tired"])
    has = {"symptoms": ["cough", "wheeze"]}
    has_no_more = has | {"absent": every[2:]}
    assert lung(model, **has_no_more) == pytest.approx(lung(model, **has), abs=0.12)
    assert lung(model, **has_no_more) > 0.8
    assert codes(model, **has_no_more, questions=2) == []
    # No record denies it, but a user may.
    assert model.predict(**has, absent=["tired"])["findings"][-1]["name"] == "tired"
    risks = [lung(model, symptoms=v["symptoms"], absent=v["absent"]) for v in visits(300)]
    assert np.mean(risks) == pytest.approx(1 / 3, abs=0.03)


def test_as_recorded_learns_what_was_asked_and_offers_no_questions(tmp_path):
    model = trained(tmp_path, "classes", denials="as-recorded")
    assert lung(model, symptoms=["tired"], absent=SIGNS["lung"]) > 0.8
    assert model.predict(symptoms=["tired"], questions=3)["questions"] is None
    assert codes(model, symptoms=["tired", "cough"], questions=3).count("denials_as_recorded") == 1
    assert "denials_as_recorded" not in codes(model, symptoms=["tired"], absent=["cough"])


@pytest.mark.parametrize("release", ["50e495a", "74d1f34"])
def test_an_earlier_version_that_learned_from_denials_warns(release):
    folder = Path(__file__).parents[2] / "release" / release / "models"
    lists, table = (load_model(name, models_dir=folder) for name in ("classes", "binary"))
    assert "denials_as_recorded" in codes(lists, symptoms=["cough"], absent=["fever"])
    assert "denials_as_recorded" in codes(lists, symptoms=["cough"], questions=1)
    assert "denials_as_recorded" not in codes(lists, symptoms=["cough"])
    assert "denials_as_recorded" not in codes(table, absent=["cough"], questions=1)


@pytest.mark.parametrize("seed", range(3))
def test_a_simulated_patient_denies_only_what_they_lack_and_invents_nothing(tmp_path, seed):
    cohort = read(write_jsonl(tmp_path / "v.jsonl", visits(300)), label="dx")
    vocabulary, bags = cohort.vocabulary, cohort.bags
    told = Consultations(vocabulary, bags, 3)(bags, np.random.default_rng(seed))
    withheld = denied = 0
    for had, said in zip(bags.without_denials(vocabulary).tokens, told.tokens, strict=True):
        denials = {token for token in said if token in vocabulary.denial_tokens}
        assert set(said) - denials <= {*had, 0}
        assert not {token - 1 for token in denials} & set(had)
        assert len(set(said[said > 0])) == np.count_nonzero(said)
        withheld, denied = withheld + bool(set(had) - {*said, 0}), denied + bool(denials)
    assert 30 < withheld < 200 < denied
