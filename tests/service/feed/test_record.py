"""From messages to events, in whatever order they come."""

import re
from collections import Counter
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.codes import SYSTEMS
from aminet.feed.statements import survivors
from service.feed.reading import Reader
from tests.support.commands import run_module
from tests.support.feed import adt, events_in, load, merge, message, obx, oru, pv1, segment, stamp
from training.address import Address
from training.cohort.history_reader import HistoryReader
from training.options import CohortOptions
from training.runtime.progress import Progress


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/aminet.db"


def both_ways(tmp_path, messages, *columns):
    """In order, and backwards with each sent twice."""
    found = []
    for name, sent in {"a": messages, "b": messages[::-1] * 2}.items():
        url = f"sqlite:///{tmp_path}/{name}.db"
        assert load(url, sent)["kept"] == len(messages)
        found.append(events_in(url).select(columns).rows())
    assert found[0] == found[1]
    return found[0]


IN, OUT, ER = "ADMISSION//I", "DISCHARGE//", "ADMISSION//E"
VISITS = {
    "a stay": (
        [adt("A01", 1, admitted=0), adt("A03", 9, left=8, to="01")],
        [(IN, 0), (OUT + "01", 8)],
    ),
    "no time but the message's": ([adt("A01", 1), adt("A03", 9)], [(IN, 1), (OUT, 9)]),
    "cancelled": ([adt("A01", 0), adt("A11", 1), adt("A08", 2)], []),
    "admitted again": ([adt("A01", 0), adt("A11", 1), adt("A01", 2)], [(IN, 2)]),
    "discharge cancelled": (
        [adt("A01", 0), adt("A03", 5, left=5), adt("A13", 6, left=5)],
        [(IN, 0)],
    ),
    "then discharged": (
        [adt("A01", 0), adt("A03", 5), adt("A13", 6), adt("A03", 7)],
        [(IN, 0), (OUT, 7)],
    ),
    "transfer cancelled": (
        [adt("A01", 0), adt("A02", 1, place="ICU"), adt("A02", 2, place="X"), adt("A12", 3)],
        [(IN, 0), ("TRANSFER//ICU", 1)],
    ),
    "change of class": (
        [adt("A04", 0, kind="E", admitted=0), adt("A06", 3, admitted=0)],
        [(ER, 0), (IN, 3)],
    ),
    "by an admission": (
        [adt("A04", 0, kind="E", admitted=0), adt("A01", 3, admitted=0)],
        [(ER, 0), (IN, 3)],
    ),
    "by an update": ([adt("A04", 0, kind="E"), adt("A08", 3)], [(ER, 0), (IN, 3)]),
    "and cancelled": ([adt("A04", 0, kind="E"), adt("A01", 3), adt("A11", 4)], [(ER, 0)]),
    "times corrected": (
        [adt("A01", 1), adt("A03", 9), adt("A08", 10, admitted=0, left=8)],
        [(IN, 0), (OUT, 8)],
    ),
    "an update is no discharge": ([adt("A01", 0), adt("A08", 2, left=1)], [(IN, 0)]),
    "in before the feed": ([adt("A08", 1, admitted=-50)], [(IN, -50)]),
    "gone before the feed": ([adt("A08", 1, admitted=-50, left=-9)], [(IN, -50), (OUT, -9)]),
    "a number used again": (
        [adt("A01", 0), adt("A03", 2), adt("A01", 5)],
        [(IN, 0), (OUT, 2), (IN, 5)],
    ),
    "no numbers": (
        [adt(trigger, n, visit="") for n, trigger in enumerate(["A01", "A03", "A08", "A01"])],
        [(IN, 0), (OUT, 1), (IN, 3)],
    ),
    "a late result reopens nothing": (
        [adt("A01", 0), adt("A03", 2), oru(9, "", visit=[pv1()])],
        [(IN, 0), (OUT, 2)],
    ),
    "known by a result": ([oru(9, "", visit=[pv1(admitted=-3)])], [(IN, -3)]),
    "merged": ([adt("A01", 0, "B2"), merge(1, "B2", "A1"), adt("A03", 2)], [(IN, 0), (OUT, 2)]),
}


@pytest.mark.parametrize(("messages", "expected"), VISITS.values(), ids=list(VISITS))
def test_a_visit(tmp_path, messages, expected):
    assert both_ways(tmp_path, messages, "code", "time") == expected


# Each version's value, time, and from when until when it stood.
RESULTS = {
    "corrected": ([oru(1, 80), oru(3, 90, "C")], [(80, 0, 1, 3), (90, 0, 3, None)]),
    "deleted": ([oru(1, 80), oru(3, "", "D")], [(80, 0, 1, 3)]),
    "the wrong patient's": ([oru(1, 80), oru(3, 80, "W", taken=None)], [(80, 0, 1, 3)]),
    "nulled": ([oru(1, 80), oru(3, '""', "C")], [(80, 0, 1, 3)]),
    "an empty one says nothing": (
        [oru(1, 80), oru(3, "", "C"), oru(4, 1, "X")],
        [(80, 0, 1, None)],
    ),
    "confirmed": ([oru(1, 80, "P"), oru(2, "", "U"), oru(3, 80)], [(80, 0, 1, None)]),
    "made final": ([oru(1, 80, "P"), oru(3, 82, taken=2)], [(80, 0, 1, 3), (82, 2, 3, None)]),
    "the first, sent again": (
        [oru(1, 80), oru(2, 90, "C"), oru(3, 80)],
        [(80, 0, 1, 2), (90, 0, 2, None)],
    ),
    "corrected back": (
        [oru(1, 80, "C"), oru(2, 90, "C"), oru(3, 80, "C")],
        [(80, 0, 1, 2), (90, 0, 2, 3), (80, 0, 3, None)],
    ),
    "its time corrected": ([oru(2, 80), oru(3, 80, "C", 1)], [(80, 0, 2, 3), (80, 1, 3, None)]),
    "a monitor's one order": (
        [oru(0, 80), oru(1, 81, taken=1), oru(2, 99, "C")],
        [(80, 0, 0, 2), (99, 0, 2, None), (81, 1, 1, None)],
    ),
    "no order": (
        [oru(0, 80, order=""), oru(1, 81, "C", 1, "")],
        [(80, 0, 0, None), (81, 1, 1, None)],
    ),
    "a weight in every update is not fresh": (
        [message("ADT^A31", hours, obx(70)) for hours in (1, 5, 9)],
        [(70, 1, 1, None)],
    ),
    "corrected after a merge": (
        [oru(1, 80, patient="B2"), merge(2, "B2", "A1"), oru(3, 90, "C")],
        [(80, 0, 1, 3), (90, 0, 3, None)],
    ),
}


@pytest.mark.parametrize(("messages", "expected"), RESULTS.values(), ids=list(RESULTS))
def test_a_result(tmp_path, messages, expected):
    assert both_ways(tmp_path, messages, "number", "time", "known", "until") == expected


def test_training_sees_each_result_as_it_then_stood(url, tmp_path):
    told = [
        oru(2, 80),
        oru(3, 120, taken=3, order="O2"),
        oru(4, 60, "C"),
        oru(5, 70, taken=1, order="O3"),
    ]
    told += [oru(6, "", "W", taken=3, order="O2")]
    load(url, told)
    # The others make it a number that is repeated, and common enough to be a finding.
    others = [f"B{n}" for n in range(6)]
    load(url, [oru(t, 50 + t, taken=t, patient=p) for p in others for t in (0, 1, 2)])
    hours = [1, 2, 3, 4, 5, 6, 7, 8]
    rows = [f"A1,2025-04-01T{8 + h:02}:00Z" for h in hours] + [
        f"{p},2025-04-01T11:00Z" for p in others
    ]
    (tmp_path / "at.csv").write_text("\n".join(["subject_id,prediction_time", *rows]))
    study = {"at": tmp_path / "at.csv", "summaries": "last,count", "look_back_hours": 6}
    reader = HistoryReader(CohortOptions.of(study), None, Progress(), labelled=False, learns=True)
    (table,), found = reader.stream([Address(url)]), [{} for _ in rows]
    for row, number in zip(table.rows, table.statement_ids, strict=True):
        found[row][table.statements[number][0]] = table.statements[number][2]
    seen = [(each.get("HR, last"), each.get("HR, count")) for each in found[: len(hours)]]
    # Neither the correction nor the late result, both of earlier times, hides the 120.
    assert seen == [
        (None, None),
        (80, 1),
        (120, 2),
        (120, 2),
        (120, 3),
        (70, 2),
        (70, 1),
        (None, None),
    ]


def test_a_discharge_ends_only_its_own_visit(url):
    clinic = {"visit": "V2", "kind": "O"}
    load(url, [adt("A01", 0), adt("A04", 1, **clinic), adt("A03", 2, **clinic), adt("A03", 5)])
    load(url, [adt("A01", 0, "B2"), adt("A03", 2, "B2", visit="V0", admitted=-90, left=-80)])
    load(url, [adt("A01", 0, "C3", visit=""), adt("A03", 2, "C3", visit="", kind="O"), oru(6, 1)])
    study = {"stay": {"start": IN, "end": OUT + "*"}, "index": {"at": "end"}}
    reader = HistoryReader(CohortOptions.of(study), None, Progress(), labelled=False, learns=True)
    (table,) = reader.stream([Address(url)])
    ends = table.records.select("id", pl.col("date").dt.hour()).rows()
    assert ends == [("A1", 13)]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (obx(5, code="2160-0^Creatinine^LN"), (f"{SYSTEMS['LOINC']}|2160-0", 5, None, None)),
        (obx(5, code="CR^Crea^L^2160-0^^LN"), (f"{SYSTEMS['LOINC']}|2160-0", 5, None, None)),
        (obx(5, code="CR^Crea^L", unit="U7^mg/dL^L"), ("CR", 5, None, "mg/dL")),
        (obx("<^0.5", kind="SN"), ("HR", None, "<0.5", None)),
        (obx("^12", kind="SN"), ("HR", 12, None, None)),
        (obx("260385009^Negative^SCT", kind="CWE"), ("HR", None, "Negative", None)),
        (obx("60~120"), ("HR", None, "60; 120", None)),
        (obx(r"a \T\ b\.sp99999999999\c" + "\0", kind="TX"), ("HR", None, "a & b c", None)),
        (segment("DG1", {3: "I21.4^MI^I10"}), (f"{SYSTEMS['ICD10']}|I21.4", None, None, None)),
    ],
)
def test_codes_and_values(url, sent, expected):
    load(url, [message("ORU^R01", 0, sent)])
    assert events_in(url)["code", "number", "text", "unit"].rows() == [expected]


def test_a_person(url):
    dead = {7: "19500301", 8: "F", 29: stamp(4), 30: "Y"}
    load(url, [adt("A31", 0, person={7: "1951", 8: "M"}), adt("A31", 5, person=dead)])
    load(url, [message("ORU^R01", 9, person={7: "19990101", 8: "M", 30: "N"}), adt("A31", 7)])
    load(
        url,
        [
            adt("A31", 0, "B2", person={7: "00000000", 8: "U", 30: "Y"}),
            adt("A31", 1, "B2", person={30: "N"}),
        ],
    )
    events = events_in(url)
    assert events["subject", "code", "known"].rows() == [
        ("A1", "GENDER//F", None), ("A1", "MEDS_BIRTH", None), ("A1", "MEDS_DEATH", 5),
    ]  # fmt: skip
    assert pl.from_epoch(events["start"][1:2], "us").dt.date().item() == date(1950, 3, 1)


@pytest.mark.parametrize(
    ("sent", "taken", "of_feed", "of_reader", "hours"),
    [
        ("20250401080000", "202504010300", "America/Chicago", None, 0),
        ("20250401080000", "202504010300", None, "America/Chicago", 0),
        ("20250401080000-0500", "2025040103", None, None, 0),
        ("20250401080000", "20250401170000.0000+0900", "America/Chicago", None, 0),
        ("20250401080000", "20250401000000", "UTC", None, -8),
        ("20250401080000", "20250331", "Asia/Tokyo", None, pytest.approx(-17)),
    ],
)
def test_times(url, sent, taken, of_feed, of_reader, hours):
    written = oru(0, 80, taken=1).replace(stamp(0), sent).replace(stamp(1), taken)
    load(url, [written], timezone=of_feed)
    assert events_in(url, of_reader)["time"].item() == hours


@pytest.mark.parametrize(
    ("ids", "authority", "expected"),
    [
        ("9^^^NHS^NH~7^^^HERE^MR", None, "7"),
        ("9~7", None, "9"),
        ("7^^^HERE^MR~9^^^NHS&2.16.1&ISO^NH", "nhs", "9"),
        ("7^^^HERE^MR~9^^^NHS&2.16.1&ISO^NH", "2.16.1", "9"),
        ("7^^^HERE^MR", "NHS", "other_authority"),
        ('""', None, "no_patient"),
    ],
)
def test_who_the_patient_is(ids, authority, expected):
    read, _ = Reader(authority=authority).read(adt("A01", 0, person={3: ids}).encode())
    assert (read.notices[0].patient_id if read.notices else read.outcome) == expected


def test_character_sets_and_delimiters():
    sent = adt("A01", 0, person={5: "Müller^Zoë"})
    named = sent.replace("|P|2.5.1", "|P|2.5.1||||||8859/1")
    others = sent.replace("^~\\&", "^~\\&#").translate(str.maketrans("|^\r", "!*\n"))
    for block, encoding in [
        (sent.encode(), "utf-8"), (named.encode("latin-1"), "utf-8"),
        (sent.encode("cp1252"), "cp1252"), (others.encode(), "utf-8"),
    ]:  # fmt: skip
        assert Reader(encoding=encoding).read(block)[0].notices[0].says["name"] == "Zoë Müller"


def test_a_repeat_with_a_new_stamp_changes_nothing(url):
    admission = adt("A01", 0, admitted=-1)
    told = [admission, adt("A11", 1), admission.replace(stamp(0), stamp(2))]
    assert load(url, told) == {"kept": 2, "repeat": 1}
    assert events_in(url).is_empty()


@given(st.data())
def test_no_damage_makes_the_reader_fail(data):
    block = bytearray(oru(1, 80, visit=[pv1(place="A^1^2", admitted=0)]).encode())
    for _ in range(data.draw(st.integers(1, 6))):
        start = data.draw(st.integers(0, len(block)))
        new = data.draw(st.sampled_from([b"", *(bytes([c]) for c in b'|^~\\&\r\0\xff9"')]))
        block[start : start + data.draw(st.integers(0, 12))] = new
    assert Reader().read(bytes(block))[0].outcome != "internal_error"


@given(st.lists(st.tuples(*[st.sampled_from("ABCDE")] * 2)))
def test_merged_ids_have_one_survivor(merges):
    found = survivors(merges)
    assert found.keys().isdisjoint(found.values())
    assert all(found.get(old, old) == found.get(new, new) for old, new in merges)


def feed(url, folder, *arguments):
    return run_module("service", ["feed", *arguments], folder, {"AMINET_DATABASE_URL": url})


def test_others_messages_agree_with_a_plain_count(public_data, url, tmp_path):
    file = public_data / "hl7" / "simhospital.hl7"
    assert "1,011 kept, 2 unused" in feed(url, tmp_path, file, "--timezone", "Europe/London").stdout
    sent = re.split(r"MSH\|", file.read_text())
    results = [line.split("|") for m in sent if "|ORU^R01|" in m for line in m.splitlines()]
    codes = Counter(
        fields[3].split("^")[0] for fields in results if fields[0] == "OBX" and fields[5]
    )
    found = Counter(events_in(url)["code"])
    assert found[IN] == sum("|ADT^A01|" in each for each in sent) == 400
    assert {code: found[code] for code in codes} == codes
    assert "1,011 repeat" in feed(url, tmp_path, file, "--timezone", "Europe/London").stdout


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\r", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\r", "\n").rstrip().encode(),
        lambda text: ("\x0b" + text.replace("\rMSH", "\r\x1c\r\x0bMSH") + "\x1c\r").encode(),
        lambda text: f"\nFHS|^~\\&\rBHS|^~\\&\r{text}BTS|2\rFTS|1".encode(),
    ],
)
def test_a_file_however_it_was_saved(url, tmp_path, saved):
    (tmp_path / "a.hl7").write_bytes(saved(adt("A01", 0) + oru(1, 80)))
    assert "Read 2 messages: 2 kept." in feed(url, tmp_path, "a.hl7").stdout
    assert events_in(url)["code", "number"].rows() == [(IN, None), ("HR", 80)]


def test_a_bad_file_or_message_is_named_and_the_rest_is_kept(url, tmp_path):
    (tmp_path / "a.hl7").write_text(
        adt("A01", 0) + oru(1, 80).replace(stamp(0), "SECRET") + oru(2, 9)
    )
    (tmp_path / "b.csv").write_text("patient,time\n")
    assert "b.csv does not start with an HL7" in feed(url, tmp_path, "a.hl7", "b.csv").stderr
    done = feed(url, tmp_path, "a.hl7")
    assert (done.returncode, "SECRET" in done.stderr, len(events_in(url))) == (1, False, 2)
    assert "a.hl7, line 4: A time is not written as YYYYMMDDHHMMSS, in OBR-7" in done.stderr
    assert re.search(r"results +unreadable_time +1", feed(url, tmp_path, "--status").stdout)


def test_what_is_kept_is_bounded(database_url, tmp_path):
    told = [
        adt("A01", -240, p) + oru(-239, 80, taken=-239, patient=p)
        for p in ("GONE", "IN", "OLD", "BACK")
    ]
    told += [adt("A03", -200, "GONE"), adt("A03", -200, "BACK"), merge(-100, "OLD", "NEW")]
    told += [oru(0, 70, patient="BACK", order="O2", visit=[pv1()])]
    (tmp_path / "a.hl7").write_text("".join(told))
    assert "Deleted" in feed(database_url, tmp_path, "a.hl7", "--keep-days", "3").stdout
    kept = events_in(database_url).group_by("subject").agg("code").rows()
    assert dict(kept) == {"IN": [IN, "HR"], "NEW": [IN, "HR"], "BACK": [IN, OUT, "HR"]}


def test_erase_purge_and_backup_cover_it(database_url, tmp_path):
    def aminet(*arguments):
        done = run_module("service", arguments, tmp_path, {"AMINET_DATABASE_URL": database_url})
        assert done.returncode == 0, done.stderr

    named = {5: "Secret^Name"}
    load(
        database_url,
        [adt("A01", 0, person=named), oru(1, 80, patient="OLD"), merge(2, "OLD", "A1")],
    )
    load(database_url, [adt("A01", 0, "B2")])
    aminet("backup", "before")
    aminet("erase", "OLD")
    assert load(
        database_url, [oru(3, 80), oru(3, 80, patient="OLD"), oru(3, 80, patient="B2")]
    ) == {"erased": 2, "kept": 1}
    assert events_in(database_url)["subject"].to_list() == ["B2", "B2"]
    assert not any(b"Secret" in file.read_bytes() for file in tmp_path.glob("aminet.db*"))
    aminet("restore", "before", "--replace")
    assert events_in(database_url)["subject", "code"].rows() == [("B2", IN)]
    aminet("purge", "--older-than-days", "30")
    with pytest.raises(Exception, match="its feed has had no message"):
        events_in(database_url)
