import json

import numpy as np
import pytest

from aminet.findings.bags import Bags
from tests.support import cohorts
from tests.support.cohorts import run, write_csv
from training.validation.overlap import _counted, _counters, _marks, overlap, sketch


def synthetic(count, seed, *, symptoms=8, number=True):
    random = np.random.default_rng(seed)
    has = np.c_[random.random((count, symptoms)) < 0.3, np.full(count, number)]
    fractions = np.c_[np.zeros((count, symptoms)), random.random(count)]
    return Bags.from_flat(has.sum(axis=1), np.nonzero(has)[1] + 1, fractions[has])


@pytest.fixture
def seeded_noise(monkeypatch):
    seeded, noise = np.random.default_rng, np.random.default_rng(0)
    monkeypatch.setattr(np.random, "default_rng", lambda *seed: seeded(*seed) if seed else noise)


def checked(trained, tested):
    known = sketch(trained, np.arange(len(trained)))
    return overlap(known, tested, np.arange(len(tested)), len(trained))


@pytest.mark.parametrize("seed", range(5))
def test_shared_patients_are_counted_and_a_few_are_never_called_new(seeded_noise, seed):
    everyone = synthetic(3000, seed, symptoms=16)
    trained = everyone[:2000]
    assert checked(trained, everyone[2000:])["status"] == "not found"
    assert checked(trained, everyone[1500:]) == {
        "status": "found",
        "patients": pytest.approx(500, abs=250),
    }
    assert checked(trained, everyone[:200])["status"] == "found"
    for count in (1, 10, 30, 60):
        assert checked(trained, everyone[:count])["status"] != "not found"


@pytest.mark.parametrize("symptoms", [4, 8, 12, 16])
def test_patients_who_are_alike_by_chance_are_no_overlap(seeded_noise, symptoms):
    trained, tested = (synthetic(2000, seed, symptoms=symptoms, number=False) for seed in (0, 1))
    assert checked(trained, tested)["status"] != "found"
    assert checked(trained, trained[:1000])["status"] != "not found"


def test_one_patient_stays_under_the_noise_for_someone_who_knows_the_rest(seeded_noise):
    bags = synthetic(60, 0, symptoms=16)
    groups = np.r_[np.arange(30), np.full(30, 30)]  # The last patient has thirty visits.
    rest, theirs = _counted(_marks(bags[:30])), _counted(_marks(bags[30:]))
    draws = np.array([_counters(sketch(bags, groups).counters) - rest for _ in range(400)])
    assert (draws @ theirs).mean() == pytest.approx(1, abs=1.5)
    assert draws.std() > 1.9


def evaluated(tmp_path, rows, *flags, **dialect):
    write_csv(tmp_path / "again.csv", rows, **dialect)
    result = run("evaluate", "trial", "again.csv", "--out", ".", *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    return report, result.stdout + (tmp_path / "report.html").read_text()


def claims_nothing(text):
    return (
        "external validation" not in text.lower()
        and "had not seen." not in text.split("Methods")[0]
    )


def test_a_part_of_the_training_file_saved_another_way(models, tmp_path):
    rows = [
        dict(reversed((row | {"patient": f"X{n}", "age": f"{row['age']}.0"}).items()))
        for n, row in enumerate(cohorts.trial()[::-5])
    ]
    report, text = evaluated(tmp_path, rows, "--recalibrate", delimiter=";")
    assert (report["kind"], report["overlap"]["status"]) == ("apparent", "found")
    assert claims_nothing(text)
    assert "too good" in (tmp_path / "recalibrated.html").read_text()


def test_a_version_with_no_sketch_claims_nothing_and_knows_its_whole_file(models, tmp_path):
    (path,) = (models / "trial").glob("*/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["sketch"]
    path.write_text(json.dumps(manifest))
    for rows, status in ((cohorts.trial()[::-1], "found"), (cohorts.trial()[:60], "unknown")):
        report, text = evaluated(tmp_path, rows)
        assert report["overlap"]["status"] == status
        assert claims_nothing(text)


def test_training_rows_that_lack_a_column_are_not_called_new(models, tmp_path):
    rows = [{name: row[name] for name in row if name != "age"} for row in cohorts.trial()[:300]]
    assert evaluated(tmp_path, rows, "--drop", "age")[0]["overlap"]["status"] == "unknown"
