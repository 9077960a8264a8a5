import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from aminet.model.store import DEMOS, load_model
from tests.support.server import ServerProcess

ROOT = Path(__file__).parents[2]


def test_a_wheel_migrates_and_serves_the_demos_without_training_libraries(tmp_path, workshop):
    source, site, elsewhere = (tmp_path / name for name in ("source", "site", "elsewhere"))
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "*.db*", "dist", "node_modules", "tests")
    )
    shutil.copytree(workshop / "models" / "trial", source / "models" / "private-model")
    # By way of the source distribution, so that both are tested.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
        names = wheel.namelist()
    assert not any("private-model" in name for name in names)
    assert "training/report/templates/report.html" in names
    for library in ("torch", "sklearn", "polars", "scipy"):
        (site / f"{library}.py").write_text("raise ImportError")
    (site / "aminet" / "_bundled" / "models" / "diabetes").rename(tmp_path / "taken")

    elsewhere.mkdir()
    server = ServerProcess(elsewhere, environment={"PYTHONPATH": str(site)})
    try:
        # The checkout has every demo, so this shows that the wheel's files are the ones in use.
        served = {model["name"] for model in server.wait().get("/models").json()["models"]}
        assert served == set(DEMOS[1:])
        example = server.get(f"/models/{DEMOS[1]}").json()["example"]
        assert server.post("/predict", json=example).json()["id"] in server.logged_ids()
    finally:
        server.close()


def test_each_dependency_has_a_floor_for_make_lowest_and_broken_releases_are_below_it():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needed = map(Requirement, [*project["dependencies"], *extras["train"], *extras["words"]])
    allowed = {each.name: each.specifier for each in needed}
    assert [name for name, each in allowed.items() if ">=" not in str(each)] == []
    assert "1.3.0" not in allowed["pyreadstat"]
    assert "3.11.3" not in SpecifierSet(project["requires-python"])  # Its tarfile has no filter.


@pytest.mark.parametrize(("name", "licence"), [(DEMOS[0], "CC BY 4.0"), (DEMOS[1], "no licence")])
def test_a_demo_says_what_it_is(name, licence):
    model = load_model(name, models_dir=ROOT / "models")
    assert licence in model.manifest.source
    assert "Not for clinical use" in (model.folder / "report.html").read_text()
    assert model.predict(**model.manifest.check.request)["warnings"][0]["code"] == "demo_model"


def shortened(answer, like):
    """Only the fields and first items that `like` has, rounded as the README rounds them."""
    if isinstance(like, dict):
        return {name: shortened(answer[name], each) for name, each in like.items()}
    if isinstance(like, list):
        return [shortened(*pair) for pair in zip(answer, like, strict=False)]
    return round(answer, 2) if isinstance(like, float) else answer


def test_the_readmes_curl_line_gives_the_answer_that_it_shows(serve, models, tmp_path):
    models.rename(tmp_path / "unused")
    server = serve(models_dir=None, default_model=None)
    readme = (ROOT / "README.md").read_text()
    words = shlex.split(re.search(r"^curl .*?\}'$", readme, re.S | re.M)[0])
    answer = server.post("/predict", content=words[words.index("-d") + 1]).json()
    shown = json.loads(re.search(r"```json\n(.*?)```", readme, re.S)[1])
    assert shortened(answer, like=shown) == shown


def test_the_documented_python_api(tmp_path):
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.S)[1]
    assert 0 < float(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)) < 1
