"""A run on the feed, beside one on the same ward's export."""

import random
import re
from datetime import UTC, datetime

import polars as pl
import pytest

from tests.support import feed
from tests.support.commands import run_module
from tests.support.feed import ALIASES, Line, adt, load, merge, message, obx, pv1, segment, stamp
from tests.training.running.conftest import BAD_SIGNS, ILL, MODEL, Hospital, at
from training.sources.synthetic_feed import CODES, ward_messages


class Fed(Hospital):
    """Its records so far can be had as `messages`. A run reads only what has been loaded."""

    def messages(self, since=-72, until=0):
        stays = self.stays.filter(pl.col("left").fill_null("9") > at(since))
        signs = self.signs.join(stays, "patient", "semi")
        told = ward_messages(signs.to_dicts(), stays.to_dicts())
        return [each for each in told if each.split("|")[6] <= stamp(until)]

    def load(self, *messages):
        assert set(load(self.server.database_url, messages)) <= {"kept", "repeat"}

    def arguments(self, hours, *flags):
        (self.server.folder / "feed.toml").write_text(ALIASES)
        own = ["--url", self.server.url, "--models-dir", "models", "--config", "feed.toml"]
        return [MODEL, self.server.database_url, *own, "--as-of", f"{at(hours)}Z", *flags]


def signs(hours, patient, values=BAD_SIGNS, status="F", taken=None, visit=()):
    order = segment("OBR", {3: f"S{taken or hours}", 7: stamp(taken or hours)})
    codes = zip(CODES.values(), values, strict=False)
    results = [obx(value, status, f"{code}^^LN", unit=unit) for (code, _, unit), value in codes]
    return message("ORU^R01", hours, *visit, order, *results, patient=patient)


def seen(listed):
    shown = ("probability", "flagged", "as_of", "name", "ward", "bed", "stale", "observed_at")
    patients = {id: [row[name] for name in shown] for id, row in listed["patients"].items()}
    left = {id: (row["at"], row["reason"]) for id, row in listed["left"].items()}
    return patients, listed["unscored"], left, listed["problem"]


@pytest.fixture
def fed(serve):
    return Fed(serve(default_model=None))


@pytest.fixture
def exported(serve, tmp_path):
    return Hospital(serve(default_model=None, database_url=f"sqlite:///{tmp_path}/export.db"))


def test_the_feed_gives_the_worklist_of_the_export(serve, exported, database_url, tmp_path):
    fed = Fed(serve(default_model=None, database_url=database_url))
    with Line(tmp_path, database_url, "--timezone", "UTC") as line:
        assert {answer[1] for answer in line.send(*fed.messages(-24))} == {"AA"}
        listed = fed.run(0)
        assert seen(listed) == seen(exported.run(0))
        assert (listed["patients"][ILL]["flagged"], listed["total"] > 25) == (True, True)
        assert "Warning" not in listed["said"]
        line.send(*fed.messages(-24, 9)[len(fed.messages(-24)) :])
        later = fed.run(9)
    assert (seen(later), bool(later["left"])) == (seen(exported.run(9)), True)


def disturbed(messages, chance):
    """Mistakes that the hospital mends within the hour, in a feed that repeats and is reordered."""

    def changed(text, seconds=0, **fields):
        sent = datetime.strptime(text.split("|")[6], "%Y%m%d%H%M%S").timestamp() + seconds
        text = text.replace(text.split("|")[6], f"{datetime.fromtimestamp(sent):%Y%m%d%H%M%S}", 1)
        text = text.replace("|P|2.5.1", f"-{chance.random()}|P|2.5.1")
        return re.sub(r"ADT\^A\d\d", f"ADT^{fields['trigger']}", text) if fields else text

    told, patients = [], sorted({m.split("\r")[1].split("|")[3].split("^")[0] for m in messages})
    twins = set(chance.sample(patients, 8))
    for text in messages:
        patient, draw = text.split("\r")[1].split("|")[3].split("^")[0], chance.random()
        if text.split("|")[6] > stamp(-1):
            told.append(text)
        elif "ORU" in text and draw < 0.15:
            wrong = re.sub(r"(OBX\|[^|]*\|NM\|[^|]*\|\|)[^|]*", r"\g<1>41", text)
            told += [wrong, changed(text, chance.randrange(1, 3000)).replace("|F\r", "|C\r")]
        elif "ORU" in text and draw < 0.25:
            theirs = text.replace(patient, chance.choice(patients)).replace("|O", "|X")
            theirs = theirs.replace("|XRU", "|ORU")
            told += [
                text,
                theirs,
                changed(theirs, 900).replace("|F\r", f"|{chance.choice('DW')}\r"),
            ]
        elif "ORU" in text and patient in twins:
            told.append(text.replace(patient, f"T{patient}"))
        elif "A01" in text and draw < 0.6:
            undone = chance.choice([("A03", "A13"), ("A02", "A12")])
            mistake = changed(text, 60, trigger=undone[0]).replace("|I|", "|I|Else")
            told += [text, mistake, changed(text, 120, trigger=undone[1])]
        elif "A03" in text and draw < 0.6:
            again = changed(text, 60, trigger="A01").replace("|V", "|W")
            told += [text, again, changed(again, 60, trigger="A11")]
        else:
            told.append(text)
    told += [
        merge(-chance.uniform(0, 40), f"T{p}", p, chance.choice(["A34", "A40"])) for p in twins
    ]
    told += chance.sample(told, len(told) // 4)
    return chance.sample(told, len(told))


@pytest.mark.parametrize("seed", range(3))
def test_and_with_repeats_reordering_corrections_cancellations_and_merges(fed, exported, seed):
    fed.load(*disturbed(fed.messages(-24), random.Random(seed)))
    assert seen(fed.run(0)) == seen(exported.run(0))


def test_the_list_changes_as_the_record_does(serve, database_url):
    fed = Fed(serve(default_model=None, database_url=database_url))
    fed.load(*fed.messages(-24, 2))
    person = {5: "Example-0^New", 7: "19450101", 8: "M"}
    for patient in ("WRONG", "MOVED", "BACK", "BACK2", "TEMP", "BOTH"):
        place = {"visit": patient, "place": "North^3^B", "admitted": -3.5}
        fed.load(adt("A01", -3.5, patient, person, **place), signs(-2, patient))
    fed.load(adt("A01", -3.5, "BOTH2", person, visit="B2"), signs(-3, "BOTH2"))
    fed.load(*(adt("A03", 0.5, patient, visit=patient) for patient in ("BACK", "BACK2")))
    first = fed.run(0)["patients"]
    fed.review(first["TEMP"], "acted", note="Called the registrar")
    fed.review(first["BOTH"], "seen")
    assert {"BACK", "BACK2"} <= fed.run(1)["left"].keys()

    fed.load(
        adt("A11", 1.5, "WRONG", visit="WRONG"),
        adt("A02", 1.5, "MOVED", visit="MOVED", place="South^^7"),
    )
    fed.load(adt("A04", 1.6, "MOVED", visit="XRAY", kind="O", place="Radiology"))
    fed.load(*(adt("A13", 1.5, patient, visit=patient) for patient in ("BACK", "BACK2")))
    fed.load(merge(1.5, "TEMP", "KNOWN"), merge(1.5, "BOTH", "BOTH2"))
    fed.load(
        *(
            signs(1.5, ILL, status="W", taken=taken).replace(f"S{taken}|", f"{order}|")
            for taken, order in orders(fed)
        )
    )
    fed.load(signs(1.5, "EARLY", visit=[pv1("E1", place="North^^5", admitted=-200)]))
    listed = fed.run(2)
    rows, everyone = listed["patients"], {*listed["patients"], *listed["unscored"], *listed["left"]}
    assert listed["left"]["WRONG"]["reason"] == "The admission was cancelled"
    assert (rows["BACK"]["bed"], rows["MOVED"]["ward"], rows["MOVED"]["bed"]) == (
        "3-B",
        "South",
        "7",
    )
    assert everyone.isdisjoint({"TEMP", "BOTH"})
    assert (rows["KNOWN"]["review"]["note"], rows["KNOWN"]["name"]) == (
        "Called the registrar",
        "New Example-0",
    )
    assert [review["status"] for review in rows["BOTH2"]["reviews"]] == ["seen"]
    assert (first[ILL]["flagged"], rows[ILL]["flagged"]) == (True, False)
    assert (rows["EARLY"]["flagged"], rows["EARLY"]["bed"]) == (True, "5")
    fed.server.command("erase", "TEMP")
    assert "KNOWN" not in fed.run(2.1)["patients"]


def orders(fed):
    """The ill patient's last two rounds: the hour of each, and its order's number."""
    own = [text for text in fed.messages(-24) if ILL in text and "ORU" in text][-2:]
    return zip((-4, -1), (text.split("\r")[2].split("|")[3] for text in own), strict=True)


def test_a_feed_that_has_just_begun_is_no_fault(fed):
    for number in range(30):
        fed.load(
            signs(-number / 60, f"E{number}", visit=[pv1(f"V{number}", admitted=-30 - number)])
        )
    listed = fed.run(0)
    assert (listed["total"], listed["problem"]) == (30, None)
    assert "usual findings of the model never arrive in the feed: age." in listed["said"]


@pytest.mark.parametrize(
    ("stopped", "hours", "words"),
    [
        ("", 3, "The feed of results is stale"),
        ("ORU", 3, "no Heart rate"),
        ("ADT", 16, "no admissions"),
    ],
)
def test_a_quiet_line_is_a_fault(fed, stopped, hours, words):
    is_lost = lambda text: stopped in text.split("|")[8] and text.split("|")[6] > stamp(0)  # noqa: E731
    fed.load(*(text for text in fed.messages(-72, hours) if not is_lost(text)))
    assert fed.run(0)["problem"] is None
    listed = fed.run(hours, code=1)
    assert (words in listed["problem"], listed["patients"][ILL]["stale"]) == (True, True)
    assert fed.server.metric("aminet_traffic_alarm", check="run_failed") == 1


def test_unknown_codes_and_findings_that_never_come_are_named(fed):
    fed.load(*(m.replace("8867-4^Heart rate^LN", "PLS^Pulse^L") for m in fed.messages(-24)))
    said = fed.run(0, code=1)["said"]
    assert "does not know these codes of the feed: PLS (Pulse)." in said
    assert "never arrive in the feed: Heart rate." in said


def test_a_wrong_zone_is_a_fault(fed, monkeypatch):
    monkeypatch.setattr(feed, "ZERO", datetime.now(UTC).replace(tzinfo=None))
    told = [signs(hours, "A1", visit=[pv1(admitted=-9)]) for hours in (-9, -5, -0.1, 0, 0, 0)]
    load(
        fed.server.database_url,
        [*told, *(signs(0, f"B{n}") for n in range(9))],
        timezone="America/Phoenix",
    )
    done = run_module("training.run", fed.arguments(0)[:-2], fed.server.folder)
    assert "7.0 hours ahead of this clock" in done.stderr


def test_a_model_is_scored_and_trained_on_the_stored_feed(models, tmp_path):
    url, own = f"sqlite:///{tmp_path}/aminet.db", ["--models-dir", "models"]
    (tmp_path / "feed.toml").write_text(ALIASES)
    study = 'stay = { start = "ADMISSION//I", end = "DISCHARGE//*" }\nindex.every_hours = 4\n'
    study += 'outcome = { codes = "DISCHARGE//02", during_stay = true }\nhorizon_hours = 12'
    (tmp_path / "study.toml").write_text(study)
    said = ""
    for module, *arguments in [
        ["training.synthetic", "ward", "--ward", "--patients", 150],
        ["training.synthetic", "ward.hl7", "--ward", "--patients", 150],
        ["service", "feed", "ward.hl7"],
        ["training.score", MODEL, "ward", *own, "--out", "a.csv"],
        ["training.score", MODEL, url, *own, "--config", "feed.toml", "--out", "b.csv"],
        ["training.fit", url, "--config", "study.toml", "--dry-run"],
    ]:
        done = run_module(module, arguments, tmp_path, {"AMINET_DATABASE_URL": url})
        assert done.returncode == 0, done.stderr
        said = done.stdout
    kept = ["subject_id", "prediction_time", "probability", "boolean_value"]
    of_export, of_feed = (
        pl.read_csv(tmp_path / name)[kept].sort(kept) for name in ("a.csv", "b.csv")
    )
    assert (of_export.equals(of_feed), len(of_feed) > 5000) == (True, True)
    assert ("150 patients" in said, "Heart rate, last" in said, "Example" in said) == (
        True,
        True,
        False,
    )
