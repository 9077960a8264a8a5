"""The examples in the README and the docs, run in the order in which a reader meets them.

A block whose fence says `file=NAME` is saved under that name first.
"""

import json
import re
import shlex
import shutil
import subprocess
import tomllib
from importlib.util import find_spec
from pathlib import Path

from aminet.model.store import DEMOS, ModelStore
from tests.support import cohorts
from tests.support.prometheus import program
from tests.support.server import eventually

ROOT = Path(__file__).parents[2]
# The first key locks the service, so the pages that make one come last.
LAST = ("database", "operations", "access")
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md"), key=lambda p: (p.stem != "training", p.stem in LAST, p)),
]
# The same commands, at a size that a test can afford.
SMALL = {
    "synthetic": "--patients 250",
    "fit": "--steps 5 --folds 0",
    "replay": "--rate 1000 --url {url}",
    "run": "--url {url}",
    "compare": "--models lr --folds 2 --repeats 1",
}
# These install or start programs, or need the public data. Other tests and benchmarks cover them.
NOT_RUN = re.compile(r"docker |dask |python -m venv |/tmp/\w+/bin/|.*--scheduler|.*musk")


def blocks():
    for page in PAGES:
        yield from re.findall(r"(?ms)^```(\w+)(?: file=(\S+))?\n(.*?)^```", page.read_text())


def commands(script):
    """Each as its words. One may go on over several lines."""
    pending = ""
    for line in script.replace("\\\n", " ").splitlines():
        try:
            words = shlex.split(pending + line, comments=True)
        except ValueError:
            pending += line
        else:
            pending = ""
            yield from [words] if words else []


def run_example(words, server):
    store = ModelStore(server.folder / "models")
    if words[0] == "make":
        assert re.search(rf"(?m)^{words[1]}:", (ROOT / "Makefile").read_text())
    elif words[0] == "curl":
        eventually(lambda: len(server.get("/models").json()["models"]) == len(store.names()))
        words = [word.replace("http://127.0.0.1:8000", server.url) for word in words[1:]]
        subprocess.run([program("curl"), "-sS", "--fail", "--noproxy", "*", *words], check=True)
    elif words[0] == "aminet":
        known = {"MODEL": "trial", "VERSION": store.versions("trial")[-1]}
        known["PREDICTION_ID"] = min(server.logged_ids())
        if words[1:3] == ["outcomes", "import"]:
            (made,) = server.get("/predictions?model=trial&limit=1").json()["predictions"]
            cohorts.write_csv(server.folder / words[4], [{"id": made["id"], "outcome": "no"}])
        server.command(*(known.get(word, word) for word in words[1:]))
    elif words[2].startswith("training."):
        name = words[2].removeprefix("training.")
        small = SMALL.get(name, "").format(url=server.url).split()
        result = cohorts.run(name, *words[3:], *small, cwd=server.folder)
        assert result.returncode == 0, (words, result.stderr)
    else:
        assert find_spec(words[2]), words


def test_every_example_runs(serve, models, tmp_path, monkeypatch):
    shutil.rmtree(models)
    for name in DEMOS:
        shutil.copytree(ROOT / "models" / name, models / name)
    monkeypatch.setattr("training.recipes.default._steps", lambda _: 5)
    server = serve(default_model=None)
    for language, name, text in blocks():
        if name:
            (tmp_path / name).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "sh":
            for words in commands(text):
                if not NOT_RUN.match(" ".join(words)):
                    run_example(words, server)
        elif language in ("json", "toml"):
            assert (json if language == "json" else tomllib).loads(text)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}

    broken = []
    for page in [*PAGES, ROOT / "models" / "README.md", ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 22_000
