import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, roc_auc_score

from aminet.findings.encoder import Encoder
from aminet.metrics.thresholds import choose_threshold
from aminet.model.store import load_model
from tests.support import cohorts
from tests.support.cohorts import read, train, write_csv
from training.cohort.folds import held_out_folds
from training.nets.ami_net import Architecture, SummingNet
from training.options import FitOptions
from training.pipeline.cross_validation import cross_validate
from training.pipeline.learn import learn
from training.recipes.additive import main_effects
from training.recipes.augment import drop_findings, swap_findings
from training.recipes.calibration import fit_calibration
from training.recipes.distillation import Optimiser
from training.recipes.matrix import Columns
from training.runtime.progress import Progress
from training.synthetic import SYMPTOMS, make_threshold_cohort, true_logit
from training.validation.held_out import NETWORK, predict_held_out


def test_training_finds_the_planted_factors(trial):
    def change(symptom):
        base = {"values": {"age": 45, "sex": "female", "admissions": 1}}
        risks = [trial.predict(symptoms=s, **base)["probability"] for s in ([symptom], [])]
        return np.subtract(*np.log(np.divide(risks, np.subtract(1, risks))))

    changes = {name: change(name) for name in SYMPTOMS}
    noise = max(abs(changes[name]) for name, (_, weight) in SYMPTOMS.items() if not weight)
    for name, (_, weight) in SYMPTOMS.items():
        assert not weight or changes[name] * np.sign(weight) > noise, name


def test_on_new_patients_it_is_accurate_calibrated_and_faithful(trial, tmp_path):
    cohort = read(write_csv(tmp_path / "new.csv", cohorts.trial(3000, seed=5)))
    held = predict_held_out(trial.predictor, cohort, np.ones(len(cohort), bool), seed=0)
    risks = held.probabilities[NETWORK][:, 0]
    assert roc_auc_score(cohort.y, risks) > 0.8
    assert risks.mean() == pytest.approx(cohort.y.mean(), rel=0.15)
    assert held.rank_agreement.mean() > 0.7
    assert held.sign_agreement.mean() > 0.9


def test_shuffled_labels_give_chance_even_with_every_row_twice(tmp_path):
    rows = cohorts.trial(700)
    labels = np.random.default_rng(0).permutation([row["relapse"] for row in rows])
    rows = [row | {"relapse": label} for row, label in zip(rows, labels, strict=True)]
    cohort = read(write_csv(tmp_path / "t.csv", rows * 2))
    tests = held_out_folds(cohort.y, cohort.groups, 2, seed=0)
    held = cross_validate(cohort, FitOptions(steps=100), tests, Progress(), final=False).held
    for name, shares in held.probabilities.items():
        assert roc_auc_score(cohort.y, shares[:, 0]) == pytest.approx(0.5, abs=0.08), name


def test_nothing_is_learned_from_the_test_fold(tmp_path):
    rows = cohorts.trial(300)
    test = np.arange(300) >= 200
    other = [row | {"age": "500", "sex": "other", "relapse": "yes"} for row in rows[200:]]
    learned = [
        learn(
            read(write_csv(tmp_path / "t.csv", table))[~test],
            FitOptions(steps=5),
            progress=Progress(),
        )
        for table in (rows, rows[:200] + other)
    ]
    assert learned[0] == learned[1]


def test_the_paper_recipe_trains_the_published_size(tmp_path):
    path = write_csv(tmp_path / "t.csv", cohorts.trial(200))
    train(path, tmp_path, name="paper", recipe="paper", steps=6)
    model = load_model("paper", models_dir=tmp_path)
    assert model.network_bytes > 4 * (4 * 512**2 + 512 * 256 + 256 * 128)
    assert 0 < model.predict(**cohorts.PATIENT)["probability"] < 1


def test_made_up_bags_are_possible_patients(tmp_path):
    cohort = read(write_csv(tmp_path / "t.csv", cohorts.trial(200)))
    vocabulary, random = cohort.vocabulary, np.random.default_rng(0)
    columns, real = Columns(vocabulary), cohort.bags
    made = swap_findings(real, cohort.y, columns, 2000, random)
    findings = [columns.finding_of[row[row > 0]] for row in made.tokens]
    assert all(len(set(each)) == len(each) for each in findings)
    assert len({frozenset(row) for row in made.tokens.tolist()}) > 1000
    assert drop_findings(made, 0.3, random).sizes.mean() == pytest.approx(
        0.7 * made.sizes.mean(), rel=0.03
    )
    assert (drop_findings(made, 1.0, random).sizes == 1).all()


def test_the_network_starts_as_the_additive_model_that_fits_the_teacher(tmp_path):
    cohort = read(write_csv(tmp_path / "t.csv", cohorts.trial(4000)))
    vocabulary, bags = cohort.vocabulary, cohort.bags
    logits = Columns(vocabulary).matrix(bags, "linear")
    logits = logits @ np.random.default_rng(0).normal(size=(logits.shape[1], 1)) + 2
    effects = torch.as_tensor(main_effects(vocabulary, bags, logits))
    shape = Architecture(width=8, heads=2, layers=(8, 4), gate=4, embedding_spread=1)
    network = SummingNet(shape, tokens=vocabulary.size, outputs=1)
    with torch.no_grad():
        network.main.rows[1:, :1], network.body.bias[:] = effects[1:], effects[0]
        assert (network.run(bags).logits.numpy() - logits).std() < 0.1 * logits.std()


def test_two_findings_that_matter_only_together_are_learned_and_share_the_credit(tmp_path):
    random, names = np.random.default_rng(0), [f"sign {letter}" for letter in "abcdef"]
    has = random.random((1000, len(names))) < 0.5
    events = random.random(1000) < np.where(has[:, 0] != has[:, 1], 0.8, 0.1)
    columns = np.where(np.c_[has, events], "yes", "no")
    rows = [dict(zip([*names, "relapse"], row, strict=True)) for row in columns]
    train(write_csv(tmp_path / "t.csv", rows), tmp_path, name="either", steps=300)
    model = load_model("either", models_dir=tmp_path)

    neither, one, both = (model.predict(symptoms=[*names[:n], "sign c"]) for n in range(3))
    assert [each["probability"] for each in (neither, one, both)] == pytest.approx(
        [0.1, 0.8, 0.1], abs=0.12
    )
    assert one["findings"][0]["name"] == "sign a"
    assert one["findings"][0]["attention"] > 0.7
    assert model.predict(symptoms=[], absent=names)["probability"] == pytest.approx(0.1, abs=0.12)


def test_the_optimiser_steps_as_torchs_adam_does():
    ours, theirs = (torch.nn.Parameter(torch.linspace(-0.2, 0.3, 5)) for _ in range(2))
    optimiser, adam = Optimiser({ours: 0.01}, {}), torch.optim.Adam([theirs], 0.01, (0.9, 0.99))
    for _ in range(20):
        optimiser.step(ours.pow(4).sum(), pace=1)
        adam.zero_grad()
        theirs.pow(4).sum().backward()
        adam.step()
    torch.testing.assert_close(ours, theirs)


def test_intervals_hold_the_true_risk_and_widen_for_an_unusual_patient(trial):
    rows = cohorts.trial(300, seed=9)
    truth = expit([true_logit(row) for row in rows])
    answers = [trial.predict(values=row) for row in rows]
    low, high = np.transpose([answer["interval"] for answer in answers])
    assert all(a["interval"][0] < a["probability"] < a["interval"][1] for a in answers)
    assert ((low <= truth) & (truth <= high)).mean() > 0.85
    assert (high - low).mean() < 0.35
    usual, odd = (trial.predict(values={"admissions": n})["interval"] for n in (1, 6))
    assert np.diff(logit(odd)) > np.diff(logit(usual))


def test_calibration_recovers_a_known_distortion():
    random = np.random.default_rng(0)
    logits = random.normal(size=(20_000, 1))
    found = fit_calibration(
        logits, (random.random(20_000) < expit(2 * logits[:, 0] - 1)).astype(int)
    )
    assert (found.scale, found.offsets[0]) == pytest.approx((2, -1), abs=0.07)
    assert 0 < fit_calibration(logits, (logits[:, 0] < 0).astype(int)).scale < 0.1


@given(st.integers(0, 10**6), st.sampled_from([0.5, 0.8, 0.95]))
def test_a_threshold_just_meets_its_target(seed, target):
    random = np.random.default_rng(seed)
    risks = random.random(300)
    events = random.random(300) < risks
    cut = choose_threshold(risks, events, f"sensitivity={target}")
    assert target <= (risks[events] >= cut).mean() < target + 1.01 / events.sum()
    cut = choose_threshold(risks, events, f"specificity={target}")
    assert target - 1e-9 <= (risks[~events] < cut).mean() < target + 1.01 / (~events).sum()


def test_youdens_threshold_by_hand():
    risks, events = np.array([0.1, 0.2, 0.3, 0.5, 0.6, 0.7]), np.array([0, 1, 0, 0, 1, 1])
    assert choose_threshold(risks, events, "youden") == pytest.approx(0.55)


def test_a_rare_event_that_thresholds_decide_gets_a_last_pass_on_its_labels(tmp_path, monkeypatch):
    path = cohorts.write_csv(tmp_path / "t.csv", make_threshold_cohort(5000, 3))
    cohort, options = cohorts.read(path, label="event", id="patient"), FitOptions(steps=200)
    known, test = cohort[np.arange(5000) < 2000], cohort.table[np.arange(5000) >= 2000]

    def precision():
        learned = learn(known, options, progress=Progress())
        risks = learned.predictor().probabilities(test.encode(Encoder(known.vocabulary)).bags)
        return average_precision_score(cohort.y[2000:], risks[:, -1])

    finished = precision()
    monkeypatch.setattr("training.recipes.default.is_sharp", lambda *_: False)
    assert finished > precision() + 0.02
