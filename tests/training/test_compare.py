import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module

import numpy as np
import pytest

from aminet.errors import AminetError
from tests.conftest import FEW_TREES
from tests.support import cohorts
from tests.support.server import eventually, free_port
from tests.training.data.test_histories import STUDY, history, read_history
from training.comparison.candidates import NAMES, RECIPES
from training.comparison.inputs import Vectors
from training.comparison.vectors import read_vector_bags
from training.options import CohortOptions

EVERY = [name for name in NAMES if name not in RECIPES]


def witnesses(bags=80):
    """A bag is positive if, and only if, one instance is far out on the first feature."""
    random, rows = np.random.default_rng(0), []
    for bag in range(bags):
        instances = random.normal(size=(random.integers(2, 7), 3)).round(4)
        instances[0, 0] += 8 * (bag % 2)
        rows += [{"bag": bag, "y": bag % 2, "a": a, "b": b, "c": c} for a, b, c in instances]
    return [rows[i] for i in random.permutation(len(rows))]


@pytest.fixture
def vectors(tmp_path):
    return cohorts.write_csv(tmp_path / "vectors.csv", witnesses())


def compared(path, out, **options):
    options = {"out": out, "folds": 2, "jobs": 1} | options
    flags = [f"--{k}={','.join(v) if isinstance(v, list) else v}" for k, v in options.items()]
    result = cohorts.run("compare", path, *flags, cwd=path.parent)
    print(result.stderr, file=sys.stderr)
    if result.returncode:
        raise AminetError(result.stderr)
    return {row["model"]: row for row in cohorts.read_csv(out / "results.csv")}


def read(path, **options):
    return read_vector_bags([path], CohortOptions(label="y", **options), "bag")


def test_every_model_finds_the_witness(vectors, tmp_path):
    models = [name + ":rate=0.01" * ("ami" in name) for name in EVERY]
    results = compared(vectors, tmp_path / "out", label="y", bag="bag", models=models, epochs=15)
    assert list(results) == models
    assert all(float(row["auc"]) > 0.85 for row in results.values()), results
    assert (tmp_path / "out" / "results.png").read_bytes().startswith(b"\x89PNG")


def test_findings_with_intervals_and_paired_differences(workshop, tmp_path):
    models = ["mi-net:layers=64-32:rate=0.01", "ami-net-plus", "lr"]
    options = {"label": "relapse", "id": "patient", "models": models, "epochs": 8}
    results = compared(workshop / "trial.csv", tmp_path, **options)
    for row in results.values():
        assert 0.65 < float(row["auc_low"]) < float(row["auc"]) < float(row["auc_high"]) < 0.9
    for row in cohorts.read_csv(tmp_path / "differences.csv"):
        gap = float(results[row["model"]]["auc"]) - float(results[row["minus"]]["auc"])
        assert float(row["auc"]) == pytest.approx(gap, abs=2e-4)


def test_several_classes(workshop, tmp_path):
    models = ["mi-net-instance", "ami-net-plus-slot-gate:rate=0.01", "svm"]
    results = compared(workshop / "diagnosis.jsonl", tmp_path, label="dx", models=models, epochs=8)
    assert all(float(row["accuracy"]) > 0.6 for row in results.values()), results


def test_a_run_resumes_but_never_with_other_data(vectors, tmp_path, capsys):
    options = {"label": "y", "bag": "bag", "models": ["lr", "mi-net"], "epochs": 2}
    first = compared(vectors, tmp_path, **options)
    min((tmp_path / "jobs").iterdir()).unlink()
    assert compared(vectors, tmp_path, **options) == first
    assert "3 were done before" in capsys.readouterr().err
    compared(vectors, tmp_path, **options, drop=["a"])
    assert "done before" not in capsys.readouterr().err


def test_a_test_fold_has_no_say_in_the_scaling(vectors):
    bags, train = read(vectors), np.arange(80) < 40
    before = Vectors(bags, train).batch(np.arange(40))[0]
    bags.instances[bags.sizes[:40].sum() :] *= 100
    assert Vectors(bags, train).batch(np.arange(40))[0].equal(before)


def test_vectors_as_a_spreadsheet_saves_them(vectors, tmp_path):
    rows = [
        {"": number} | {key.upper(): str(cell).replace(".", ",") for key, cell in row.items()}
        for number, row in enumerate(witnesses())
    ]
    saved = cohorts.write_csv(tmp_path / "saved.csv", rows, encoding="utf-8-sig", delimiter=";")
    np.testing.assert_array_equal(read(saved).instances, read(vectors).instances)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": 1 - witnesses()[-1]["y"]}, "label differs"),
        ({"y": ""}, "rows have no 'y'"),
        ({"bag": ""}, "'bag' is empty"),
        ({"b": "high"}, "'high' in 'b'"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, change, message):
    *rows, last = witnesses()
    with pytest.raises(AminetError, match=message):
        read(cohorts.write_csv(tmp_path / "faulty.csv", [*rows, last | change]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("mi-nett", "Did you mean 'mi-net'"),
        ("lr:heads=2", "no setting 'heads'"),
        ("mi-net:pooling=median", "pooling"),
        ("mi-net-rc:layers=8-4", "equally wide"),
        ("ami-net:heads=7", "divide its width"),
        ("ami-net-plus-taught", "takes no --bag"),
    ],
)
def test_a_wrong_model_is_refused_before_any_work(tmp_path, model, message):
    with pytest.raises(AminetError, match=message):
        compared(tmp_path / "absent.csv", tmp_path, bag="bag", models=[model])


def test_sgd_on_unscaled_vectors_learns(vectors, tmp_path):
    model = "mi-net-ds:layers=16-16:optimiser=sgd:rate=0.01:decay=0.001:scaling=none:epochs=8"
    flags = ["--label", "y", "--bag", "bag", "--folds", 2, "--models", model, "--out", "."]
    assert cohorts.run("compare", vectors, *flags, cwd=tmp_path).returncode == 0
    assert float(cohorts.read_csv(tmp_path / "results.csv")[0]["auc"]) > 0.7


@contextmanager
def cluster(folder):
    address = f"tcp://127.0.0.1:{free_port()}"
    own = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, *own, "--no-nanny", "--nthreads", "2"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments],
            cwd=folder,
            env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder)},
            stderr=subprocess.DEVNULL,
        )
        for arguments in (["scheduler", *own, "--port", address.rpartition(":")[2]], worker, worker)
    ]
    try:
        from distributed import Client

        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield address, client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def check_that_fit_is_the_same_on_a_cluster(address, client, folder):
    def use_as_few_trees_as_here(sizes):
        for name, size in sizes.items():
            module, _, constant = f"training.{name}".rpartition(".")
            setattr(import_module(module), constant, size)

    client.run(use_as_few_trees_as_here, FEW_TREES)
    cohorts.write_csv(folder / "t.csv", cohorts.trial(200))
    flags = ["t.csv", "--label", "relapse", "--id", "patient", "--folds", 2, "--steps", 5]
    made = []
    for name, where in (("here", []), ("there", ["--scheduler", address])):
        own = ["--name", name, "--target-name", "relapse", "--predictions", f"{name}.csv", *where]
        result = cohorts.run("fit", *flags, *own, cwd=folder)
        assert "fold 2 of 2: testing" in result.stderr
        files = [folder / f"{name}.csv", *folder.glob(f"models/{name}/*/model.onnx")]
        made.append([file.read_bytes() for file in files])
    assert "on 2 workers" in result.stderr
    assert len(made[0]) == 2
    assert made[0] == made[1]


def test_a_cluster_gives_equal_results_even_if_a_worker_is_killed(vectors, tmp_path, monkeypatch):
    monkeypatch.setattr("aminet.metrics.intervals.RESAMPLED_ROWS", 10**9)  # As in its own process.
    flags = [vectors, "--label", "y", "--bag", "bag", "--models", "mi-net,ami-net-plus,lr"]
    flags += ["--folds", "4", "--epochs", "4"]
    assert cohorts.run("compare", *flags, "--out", "local", cwd=tmp_path).returncode == 0
    with cluster(tmp_path) as (address, client):
        events = cohorts.write_csv(tmp_path / "events.csv", history())
        here, there = (read_history(events, scheduler=each, **STUDY) for each in (None, address))
        assert cohorts.understood(here) == cohorts.understood(there)
        check_that_fit_is_the_same_on_a_cluster(address, client, tmp_path)
        pids = client.run(os.getpid)
        command = [sys.executable, "-m", "training.compare", *map(str, flags), "--out", "remote"]
        with subprocess.Popen([*command, "--scheduler", address], cwd=tmp_path) as run:
            eventually(lambda: list(tmp_path.glob("remote/jobs/*.npy")), 120)
            busy = next(worker for worker, tasks in client.processing().items() if tasks)
            os.kill(pids[busy], signal.SIGKILL)
            assert run.wait(120) == 0
    for local in (tmp_path / "local").glob("**/*.[cn][sp][vy]"):
        remote = tmp_path / "remote" / local.relative_to(tmp_path / "local")
        assert remote.read_bytes() == local.read_bytes()
    assert len(list(tmp_path.glob("local/jobs/*.npy"))) == 12
