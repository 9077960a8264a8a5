import json
import re

import numpy as np
import pytest

from tests.support import cohorts
from tests.support.cohorts import run, write_csv, write_jsonl
from training.cohort.cautions import patients_needed, sample_size_cautions
from training.report.wording import for_readers


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Two records for each of 200 patients. Two patients, with an event each time, are frail."""
    folder, rows = tmp_path_factory.mktemp("report"), cohorts.trial(400, seed=3)
    for n, row in enumerate(rows):
        row |= {"patient": f"P{n // 2}", "seen": f"20{19 + n % 3}-0{3 + n % 5}-17", "note": "x"}
        row["frail"] = "yes" if n < 4 or (row["relapse"] == "no" and n % 7 == 0) else "no"
        row["relapse"] = "yes" if n < 4 else row["relapse"]
        row["sodium"] = f"{130 + n * 0.0371:.4f}"
        row["ward"] = f"W{n:04}"
    write_csv(folder / "t.csv", [*rows, rows[0] | {"relapse": ""}])
    flags = (
        "--label relapse --id patient --date seen --drop note --name m --folds 2 --steps 3 "
        "--subgroups frail,sodium,sex --threshold sensitivity=0.8 --predictions p.csv"
    )
    result = run("fit", "t.csv", *flags.split(), cwd=folder)
    assert result.returncode == 0, result.stderr
    (path,) = folder.glob("models/m/*/report.html")
    return rows, path, result.stdout, cohorts.read_csv(folder / "p.csv")


@pytest.fixture
def opened(visits, page):
    page.goto(visits[1].as_uri())
    return page


def cells(page, section, name):
    row = page.locator("section", has=page.get_by_role("heading", name=section)).locator("tr")
    return row.filter(has=page.get_by_text(name, exact=True)).locator("td").all_inner_texts()[1:]


def test_the_table_by_outcome_tells_records_from_patients(visits, opened):
    sides = [[row for row in visits[0] if row["relapse"] == side] for side in ("no", "yes")]
    expected = {
        "Patients": [len({row["patient"] for row in side}) for side in sides],
        "Records": list(map(len, sides)),
        "insomnia": [sum(row["insomnia"] == "yes" for row in side) for side in sides],
        "sex: male": [sum(row["sex"] == "male" for row in side) for side in sides],
        "age": [np.mean([int(row["age"]) for row in side]) for side in sides],
    }
    for name, figures in expected.items():
        shown = [float(cell.split()[0]) for cell in cells(opened, "by outcome", name)]
        assert shown == pytest.approx(figures, abs=0.006)
    text = opened.inner_text("main")
    assert (
        f"in 400 records, dated 2019-03 to 2021-07. {len(sides[1])} records had the event" in text
    )
    assert "Calibration intercept" in text


def test_advice_stays_on_the_terminal(visits, opened):
    text = opened.inner_text("main")
    assert "--" not in text
    assert "Riley's criteria" in text
    assert "Choose fewer findings with --keep" in visits[2]


def test_nothing_of_a_few_patients_is_shown(visits, opened):
    assert cells(opened, "by outcome", "frail") == ["–", "–"]
    for level in ("frail: yes", "frail: no"):
        assert cells(opened, "Subgroups", level)[1] == "–"
    assert "%" in cells(opened, "Subgroups", "sex: male")[1]
    text = opened.inner_text("main")
    assert "no label\tunder 5" in text
    assert not re.search(r"1[34]\d\.\d{3}|-17", text)


def test_the_gap_to_the_thresholds_target_is_the_networks_own(visits):
    caught = np.mean([row["flagged"] == "true" for row in visits[3] if row["label"] == "yes"])
    gap = f"{abs(caught - 0.8) * 100:.1f} points {'short' if caught < 0.8 else 'over'}"
    for text in (visits[2], visits[1].read_text()):
        assert re.search(f"sensitivity of 80%. The network reached {caught:.1%} .*: {gap}", text)


def test_without_folds_the_gap_is_measured_on_the_training_records(tmp_path):
    rows = cohorts.trial(200)
    table = write_csv(tmp_path / "t.csv", rows)
    folder = cohorts.train(table, tmp_path, name="m", threshold="specificity=0.9")
    model = cohorts.ModelStore(tmp_path).load("m")
    cleared = np.mean(
        [not model.predict(values=r)["flagged"] for r in rows if r["relapse"] == "no"]
    )
    assert f"reached {cleared:.1%} on its own training" in (folder / "report.html").read_text()


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("screen", 770), ("print", 680)])
def test_nothing_is_cut_or_squeezed(opened, media, width):
    opened.emulate_media(media=media)
    opened.set_viewport_size({"width": width, "height": 800})
    faults = opened.evaluate(
        """() => {
          const all = (selector) => [...document.querySelectorAll(selector)];
          const cut = all("html, section").filter((each) => each.scrollWidth > each.clientWidth);
          const lost = all("td, dd, img")
            .filter((each) => !each.checkVisibility() || each.offsetWidth < 36);
          return [...cut, ...lost].map((each) => each.innerText.slice(0, 40));
        }"""
    )
    assert faults == []


def test_a_site_with_few_of_a_class_or_of_a_finding(models, tmp_path):
    rows = cohorts.diagnoses(90, seed=1)
    rows = [row for n, row in enumerate(rows) if row["dx"] != "flu" or n < 9]
    rows[0]["symptoms"].append("bitten by a lemur")
    write_jsonl(tmp_path / "site.jsonl", rows)
    assert "lemur" in run("evaluate", "diagnosis", "site.jsonl", "--out", ".", cwd=tmp_path).stdout
    for name in ("report.html", "report.json"):
        assert "lemur" not in (tmp_path / name).read_text()
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["cohort"]["class_counts"] == [None, None, 30]
    assert report["classes"][0] == {"name": "flu", "records": None}


def test_a_site_with_three_events_gets_no_figures(models, tmp_path):
    rows = [
        row | {"relapse": "yes" if n < 3 else "no"} for n, row in enumerate(cohorts.trial(50, 2))
    ]
    write_csv(tmp_path / "site.csv", rows)
    assert run("evaluate", "trial", "site.csv", "--out", ".", cwd=tmp_path).returncode == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert "metrics" not in report
    assert report["cohort"]["class_counts"] == [None, None]
    assert not re.search(r"\b(3|47) with", " ".join(report["warnings"]))


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("'a. B --c' leaks. If so, use --drop.", ["'a. B --c' leaks."]),
        ("3 of 1,203 rows repeat. Use --id.", ["Under 5 of 1,203 rows repeat."]),
        ("13 rows have no 'id'. The first is /a/t.csv, line 4.", ["13 rows have no 'id'."]),
        (
            "/a/t.csv: 2 cells of 'x (2).' are errors.",
            ["t.csv: under 5 cells of 'x (2).' are errors."],
        ),
        ("Unknown: 'a' (2), 'b' (12).", ["Unknown: 'a' (under 5), 'b' (12)."]),
        ("/a/t.csv, line 9: 'x' is tied. The last counts.", []),
    ],
)
def test_warnings_for_readers(said, shown):
    assert for_readers([said], ["/a/t.csv"]) == shown


def test_rileys_criteria():
    # The example of the R package pmsampsize: Cox and Snell's R² is 0.288, of at most 0.6032.
    assert patients_needed(24, 0.174, explained=0.288 / 0.6032) == 662
    assert patients_needed(1, 0.5) == 385


def test_the_sample_size_warning_depends_on_the_findings(workshop):
    assert not sample_size_cautions(cohorts.read(workshop / "trial.csv", keep=["age", "insomnia"]))
    (warning,) = sample_size_cautions(cohorts.read(workshop / "diagnosis.jsonl", label="dx"))
    assert "there are 300" in warning
