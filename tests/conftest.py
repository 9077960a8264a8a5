import gc
import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from aminet.model.store import load_model
from service.logs import configure_logs
from tests.support import cohorts
from tests.support.postgres import Postgres
from tests.support.server import ServerProcess, ServerThread
from training.synthetic import make_followed_cohort, write_history

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

FEW_TREES = {
    "recipes.teacher.FOLDS": 3,
    "recipes.selection.ROUNDS": 50,
    "recipes.teacher.TREES": 12,
    "recipes.teacher.ROUNDS": 30,
    "recipes.teacher.KERNEL_TREES": 8,
    "validation.baselines.TREES": 40,
}
DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure():
    # A developer's own settings must never point a test at a real database.
    for name in [name for name in os.environ if name.startswith("AMINET_")]:
        del os.environ[name]
    # Each core already has a pytest worker, and a pool's processes would import torch anew.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    configure_logs("error")


def pytest_collection_finish():
    # As in the server: each full collection would walk every object that torch has imported.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def few_trees():
    """A tree costs about the same however few the patients are, and tests fit many forests."""
    with pytest.MonkeyPatch.context() as patch:
        for name, size in FEW_TREES.items():
            patch.setattr(f"training.{name}", size)
        patch.setattr("aminet.metrics.intervals.RESAMPLED_ROWS", 0)  # So the fewest resamples.
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped under CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def public_data():
    if not DATA.is_dir():
        pytest.skip("the public data is not beside the checkout")
    return DATA


@pytest.fixture(scope="session")
def clinical(public_data):
    return public_data / "clinical"


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """Made-up tables, and the tiny models `trial` and `diagnosis`. Tests must not change it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "workshop"
    with FileLock(f"{folder}.lock"):  # Whichever worker comes first trains for all.
        if not folder.exists():
            draft, train = tmp_path_factory.mktemp("draft"), cohorts.train
            table = cohorts.write_csv(draft / "trial.csv", cohorts.trial())
            lists = cohorts.write_jsonl(draft / "diagnosis.jsonl", cohorts.diagnoses())
            train(table, draft / "models", name="trial", id="patient", steps=250)
            train(lists, draft / "models", name="diagnosis", label="dx", steps=120)
            draft.rename(folder)
    return folder


@pytest.fixture(scope="session")
def trial(workshop):
    return load_model("trial", models_dir=workshop / "models")


@pytest.fixture(scope="session")
def diagnosis(workshop):
    return load_model("diagnosis", models_dir=workshop / "models")


@pytest.fixture(scope="session")
def followed(workshop):
    """A tiny model of relapse within 730 days, with death competing. Its table is beside its
    models folder, as followed.csv."""
    folder = workshop.with_name("followed")
    with FileLock(f"{folder}.lock"):
        if not (folder / "models" / "followed" / "state.json").exists():
            folder.mkdir(exist_ok=True)
            table = cohorts.write_csv(folder / "followed.csv", make_followed_cohort(2000, 0))
            cohorts.train(table, folder / "models", name="followed", steps=150, **cohorts.FOLLOW_UP)
    return load_model("followed", models_dir=folder / "models")


@pytest.fixture(scope="session")
def dated(tmp_path_factory):
    """A tiny model of a made-up history, with a look-back of 365 days. Its events.csv and
    labels.csv are beside its models folder."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "dated"
    with FileLock(f"{folder}.lock"):
        if not (folder / "models" / "dated" / "state.json").exists():
            write_history(folder, 600, 0)
            study = {"label": None, "at": folder / "labels.csv", "look_back_days": 365}
            cohorts.train(folder / "events.csv", folder / "models", name="dated", steps=80, **study)
    return load_model("dated", models_dir=folder / "models")


@pytest.fixture
def models(workshop, tmp_path):
    """A models folder that a test may change."""
    return shutil.copytree(workshop / "models", tmp_path / "models")


@pytest.fixture(scope="session")
def postgres():
    with Postgres.running() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/aminet.db"
    return request.getfixturevalue("postgres").new_database()


def starter(kind, folder, models):
    servers = []

    def start(*arguments, wait=True, **settings):
        defaults = {"models_dir": models, "default_model": "trial", "poll_seconds": 0.1}
        servers.append(kind(folder, *arguments, **defaults | settings))
        return servers[-1].wait() if wait else servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def serve(tmp_path, models, monkeypatch):
    """Starts servers over `models` in this process, and stops them after the test."""
    monkeypatch.chdir(tmp_path)
    yield from starter(ServerThread, tmp_path, models)


@pytest.fixture
def spawn(tmp_path, models):
    """The same, each as a process."""
    yield from starter(ServerProcess, tmp_path, models)


@pytest.fixture(scope="session")
def server(workshop, tmp_path_factory):
    """One server, with no key, for the tests that only send requests."""
    folder = tmp_path_factory.mktemp("server")
    running = ServerThread(folder, models_dir=workshop / "models", default_model="trial")
    yield running.wait()
    running.close()


@pytest.fixture(scope="session")
def demos(tmp_path_factory):
    """The same, for the bundled demos."""
    running = ServerProcess(tmp_path_factory.mktemp("demos"))
    yield running.wait()
    running.close()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    # The shell is the same engine, and opens a page sooner.
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium) as it,
    ):
        yield it


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        yield context.new_page()
