"""A hospital's own clock, and when each event became known."""

import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from aminet.errors import AminetError, TableError
from aminet.findings.encoder import Encoder
from aminet.model.store import load_model
from aminet.time import DAY, HOUR, Clock, Times, in_utc
from tests.support.cohorts import write_csv
from training.cohort.cohort import read_cohort
from training.cohort.history_reader import open_reader
from training.options import CohortOptions, for_scoring
from training.sources.times import TimeReader

CHICAGO = "America/Chicago"
# Half hours, a change of 30 minutes, a change at midnight, and both sides of the date line.
ZONES = [CHICAGO, "Europe/London", "Asia/Tokyo", "Asia/Kathmandu", "Australia/Lord_Howe"]
ZONES += ["America/Havana", "America/Santiago", "Pacific/Kiritimati", "Pacific/Pago_Pago"]
OBS = {"subject_id": "who", "time": "at", "code": "what", "numeric_value": "value"}
STAYS = {"subject_id": "who", "times": {"IN": "came", "OUT": "went", "MEDS_DEATH": "died"}}
DEATHS = {
    "look_back_hours": 24,
    "stay": {"start": "IN", "end": "OUT"},
    "index": {"after_hours": 24},
    "outcome": {"codes": "MEDS_DEATH", "during_stay": True},
}
FIRST = datetime(2024, 3, 1, 9, 30, tzinfo=UTC)
PROPERTY = settings(max_examples=6, deadline=None, derandomize=True)


def hours(count):
    return timedelta(hours=count)


def with_offset(time):
    return time.astimezone(ZoneInfo(CHICAGO)).isoformat()


def bare(time):
    return f"{time.astimezone(ZoneInfo(CHICAGO)):%Y-%m-%d %H:%M:%S}"


def named(time):
    return f"{time.astimezone(ZoneInfo(CHICAGO)):%Y-%m-%d %H:%M:%S %Z}"


@pytest.fixture
def study(tmp_path):
    """Thirty stays of three days, across a change of the clocks. A third end in death, and `late`
    is taken two hours after each prediction."""

    def read(results=with_offset, stays=with_offset, *, obs=(), more=(), died=0, **options):
        rows, people = [], []
        for n in range(30):
            came = FIRST + hours(24 * n)
            for what, hour in {"pulse": 5, "late": 26}.items():
                row = {"who": n, "at": results(came + hours(hour)), "what": what, "value": 60 + n}
                rows.append(row | {"seen": results(came + hours(hour + 20 * (n % 2)))})
            death = "" if n % 3 else stays(came + hours(72 + died))
            people.append({"who": n, "came": stays(came), "went": stays(came + hours(72))})
            people[-1] |= {"died": death, "born": f"04/17/{35 + 2 * n} 06:00"}
        events = {"obs.csv": OBS | dict(obs), "stays.csv": STAYS | dict(more)}
        paths = write_csv(tmp_path / "obs.csv", rows), write_csv(tmp_path / "stays.csv", people)
        return read_cohort(paths, CohortOptions.of(DEATHS | {"events": events} | options))

    return read


def patients_with(cohort, name):
    table = cohort.table
    return sum(any(s[0] == name for s in table.statements_of(row)) for row in range(len(table)))


def minutes(time):
    return round((time - FIRST).total_seconds() / 60)


def short(time):
    return f"{time:%m/%d/%y %H:%M}"


RELATIVE = {"time_unit": "minutes"}


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ((with_offset, with_offset), {}),
        ((bare, bare), {}),
        ((bare, with_offset), {"timezone": CHICAGO}),
        ((bare, with_offset), {"obs": {"timezone": "america/chicago"}}),
        ((named, with_offset), {"timezone": CHICAGO}),
        ((named, bare), {"timezone": CHICAGO, "obs": {"date_format": "%Y-%m-%d %H:%M:%S %Z"}}),
        ((minutes, minutes), {"obs": RELATIVE, "more": RELATIVE}),
    ],
)
def test_each_way_to_write_a_time_gives_the_same_cohort(study, written, options):
    cohort = study(*written, **options)
    assert (len(cohort), cohort.labels.counts[1]) == (30, 10)
    assert (patients_with(cohort, "pulse"), patients_with(cohort, "late")) == (30, 0)


@pytest.mark.parametrize(
    ("written", "options", "cause"),
    [
        ((bare, with_offset), {}, r"obs.csv has times with no offset.*stays.csv.*--timezone"),
        ((bare, bare), {"obs": {"timezone": CHICAGO}}, r"stays.csv has times.*--timezone"),
        ((named, with_offset), {}, "marked C[SD]T.*--timezone"),
        ((named, named), {"timezone": "Asia/Tokyo"}, "Asia/Tokyo was then on JST"),
        ((bare, bare), {"timezone": "America/Chicgo"}, "such as America/Chicago"),
        ((bare, bare), {"timezone": "EST"}, "IANA name"),
        ((minutes, minutes), {}, "time_unit"),
        ((minutes, bare), {"obs": RELATIVE}, "own origin.*by the calendar"),
        ((lambda time: bare(time.replace(year=2124)), bare), {}, "obs.csv: none of its events"),
    ],
)
def test_times_that_cannot_be_compared_stop_the_reading(study, written, options, cause):
    with pytest.raises(AminetError, match=cause):
        study(*written, **options)


def test_a_file_of_results_with_only_its_header_stops_the_reading(study, tmp_path):
    options = study().options
    (tmp_path / "obs.csv").write_text("who,at,what,value\n")
    with pytest.raises(TableError, match=r"obs\.csv is empty"):
        open_reader(options, labelled=False).read([tmp_path])


def test_durations_need_no_unit(study, tmp_path):
    expected = study(minutes, minutes, obs=RELATIVE, more=RELATIVE)
    for name, times in {"obs": ["at"], "stays": ["came", "went", "died"]}.items():
        rows = pl.read_csv(tmp_path / f"{name}.csv")
        rows = rows.with_columns(pl.duration(minutes=time).alias(time) for time in times)
        rows.write_parquet(tmp_path / f"{name}.parquet")
    events = {"events": {"obs.parquet": OBS, "stays.parquet": STAYS}}
    cohort = read_cohort(sorted(tmp_path.glob("*.parquet")), CohortOptions.of(DEATHS | events))
    assert (cohort.y.tolist(), cohort.period) == (expected.y.tolist(), None)
    assert cohort.bags.tokens.tolist() == expected.bags.tokens.tolist()


def test_a_birth_with_two_digits_is_before_the_patients_events(study):
    cohort = study(bare, short, more={"birth": "born", "date_format": "%m/%d/%y %H:%M"}, drop=[])
    ages = sorted(value for name, _, value in cohort.table.statements if name == "Age")
    assert ages == list(range(30, 90, 2))


@pytest.mark.parametrize(("after", "events"), [(0.5, 10), (6, 10), (6.1, None)])
def test_a_death_soon_after_discharge_is_in_the_stay(study, after, events):
    if events:
        assert study(died=after).labels.counts[1] == events
    else:
        with pytest.raises(TableError, match="no prediction has it"):
            study(died=after)


@pytest.mark.parametrize(
    ("options", "known"),
    [
        ({"obs": {"recorded": "seen"}}, 15),
        ({"lag_hours": {"pul*": 19}}, 30),
        ({"lag_hours": {"*": 0, "late": 0, "pulse": 19.1}, "look_back_hours": 48}, 0),
    ],
)
def test_a_result_counts_from_when_it_was_known(study, tmp_path, options, known):
    earlier = study()
    study(obs=options.get("obs", ()))
    given = DEATHS | {"events": {"obs.csv": OBS | options.pop("obs", {}), "stays.csv": STAYS}}
    own = CohortOptions.of(given | options | {"look_back_hours": 24})
    table = open_reader(own, earlier.vocabulary, labelled=False).read([tmp_path])
    assert sum(table.cells_of("pulse", ()) != "") == known


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("visit", ["00:00:00", "08:15:00"])
def test_a_code_that_is_always_at_midnight_holds_dates(tmp_path, ending, visit):
    def day(n, hour):
        return f"{date(2024, 3, 1) + timedelta(n)} {hour}"

    rows = [(n, day(n - 9, visit), f"visit {n % 2}") for n in range(30)]
    rows += [(n, day(n, "00:00:00"), "rescue drug") for n in range(0, 30, 3)]
    rows += [(n, day(n - 1, "00:00:00"), "statin") for n in range(15)]
    events = pl.DataFrame(rows, ["subject_id", "time", "code"], orient="row")
    path = tmp_path / f"events.{ending}"
    getattr(events.with_columns(pl.col("time").str.to_datetime()), f"write_{ending}")(path)
    at = [(n, day(n, "09:30:00"), n % 3 == 0) for n in range(30)]
    columns = ["subject_id", "prediction_time", "boolean_value"]
    pl.DataFrame(at, columns, orient="row").write_csv(tmp_path / "at.csv")
    cohort = read_cohort([path], CohortOptions.of({"at": tmp_path / "at.csv"}))
    assert (patients_with(cohort, "rescue drug"), patients_with(cohort, "statin")) == (0, 15)
    sent = [{"time": day(0, "00:00:00"), "code": "statin"}]
    said = Encoder(cohort.vocabulary).event_statements
    assert [bool(said(sent, day(n, "09:30:00"))[0]) for n in (0, 1)] == [False, True]


def test_a_lone_result_at_midnight_is_a_moment(study, tmp_path):
    cohort = study(bare, bare)
    with (tmp_path / "obs.csv").open("a") as file:
        file.write("0,2024-03-02 00:00:00,lactate,9,\n")
    table = open_reader(cohort.options, cohort.vocabulary, labelled=False).read([tmp_path])
    assert ("lactate", "present", "") in table.statements


@pytest.mark.parametrize(
    ("stamp", "options", "patients"),
    [
        ("IN", {}, 0),
        ("OUT", {}, 0),
        ("OUT", {"lag_hours": {"DIAGNOSIS//*": 0}}, 15),
        ("LAB", {}, 15),
    ],
)
def test_billing_diagnoses_count_only_after_their_stay(tmp_path, stamp, options, patients):
    """Each patient has one in an earlier stay too, and that one counts."""
    rows = []
    for n in range(30):
        for stay, code in enumerate(["DIAGNOSIS//old", "DIAGNOSIS//new"]):
            times = {
                c: FIRST + hours(2400 * stay + h) for c, h in {"IN": 0, "LAB": 5, "OUT": 50}.items()
            }
            times |= {code: times[stamp]} if n % 2 else {}
            rows += [{"subject_id": n, "time": t.isoformat(), "code": c} for c, t in times.items()]
    as_of = (FIRST + hours(2450)).isoformat()
    at = [
        {"subject_id": n, "prediction_time": as_of, "boolean_value": n % 3 == 0} for n in range(30)
    ]
    given = {"at": write_csv(tmp_path / "at.csv", at), "stay": DEATHS["stay"]} | options
    cohort = read_cohort([write_csv(tmp_path / "events.csv", rows)], CohortOptions.of(given))
    assert patients_with(cohort, "DIAGNOSIS: old") == 15
    assert patients_with(cohort, "DIAGNOSIS: new") == patients
    sent = [{"time": row["time"], "code": row["code"]} for row in rows if row["subject_id"] == 1]
    served, _ = Encoder(cohort.vocabulary).event_statements(sent, as_of)
    assert set(served) <= set(cohort.table.statements_of(1))
    unused = cohort.vocabulary.unused
    assert {each for each in served if each[0] not in unused} == {
        each for each in cohort.table.statements_of(1) if each[0] not in unused
    }


@pytest.mark.parametrize(
    ("zone", "written", "start", "length"),
    [
        (CHICAGO, "2024-11-03 01:30", "2024-11-03T07:30", 0),  # The later of two.
        (CHICAGO, "2024-11-03 01:30 CDT", "2024-11-03T06:30", 0),
        (CHICAGO, "2024-03-10 02:30", "2024-03-10T08:30", 0),  # No clock showed it.
        (CHICAGO, "2150-07-01 12:00", "2150-07-01T17:00", 0),
        (CHICAGO, "2024-03-10", "2024-03-10T06:00", 23),
        (CHICAGO, "2024-11-03", "2024-11-03T05:00", 25),
        ("America/Havana", "2024-03-10", "2024-03-10T05:00", 23),  # It began at 01:00.
        ("America/Havana", "2024-11-03", "2024-11-03T04:00", 25),
        ("Asia/Tokyo", "1 March 2024 9:00 AM JST", "2024-03-01T00:00", 0),
    ],
)
def test_a_time_is_placed_on_the_hospitals_clock(zone, written, start, length):
    first, last = TimeReader(zone).read(pl.Series([written]), "")["start", "time"].row(0)
    assert (f"{in_utc(first):%Y-%m-%dT%H:%M}", round((last - first) / HOUR)) == (start, length)


@given(st.sampled_from(ZONES), st.dates(date(1996, 1, 1), date(2200, 1, 1)), st.integers(-400, 400))
def test_from_a_date_time_is_counted_by_the_calendar(zone, day, days):
    clock = Clock(zone)
    start, other = (Times.of([clock.place(day + timedelta(n))]) for n in (0, days))
    if not (clock.walls(start.starts) % DAY or clock.walls(other.starts) % DAY):
        assert clock.elapsed(start, other.starts) == days * DAY
        assert clock.day_of(clock.after(start, days * DAY)) == other


def a_ward(seed, zone):
    """Rows of two files, whose stays span each change of the zone's clocks in a year."""
    chance, days = (
        random.Random(seed),
        [datetime(2024, 1, 1, tzinfo=UTC) + hours(24 * n) for n in range(366)],
    )
    offsets = [day.astimezone(zone).utcoffset() for day in days]
    changes = [day for day, a, b in zip(days, offsets, offsets[1:], strict=False) if a != b]
    stays, sheet = [], []
    for n, day in enumerate((changes or days[:1]) * 3):
        came = day - hours(chance.uniform(0, 12))
        went = came + hours(40)
        worse = went - hours(3) if n % 2 else None
        stays.append({"patient": n, "age": 70, "sex": "male", "admitted": came, "left": went})
        stays[-1]["deteriorated"] = worse
        for _ in range(20):
            row = {"patient": n, "time": came + hours(chance.uniform(0, 40))}
            sheet.append(
                row
                | {
                    "Heart rate": chance.randint(60, 140),
                    "Respiratory rate": chance.randint(12, 30),
                }
            )

    def happens_twice(time):
        local = time.astimezone(zone)
        return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()

    def kept(rows):
        return [
            r
            for r in rows
            if not any(happens_twice(c) for c in r.values() if isinstance(c, datetime))
        ]

    return {"stays.csv": kept(stays), "flowsheet.csv": kept(sheet)}


@PROPERTY
@given(st.integers(0, 999), st.sampled_from(ZONES))
@example(0, CHICAGO)
@example(1, "Australia/Lord_Howe")
@example(2, "America/Havana")
def test_bare_local_times_with_their_zone_equal_times_with_offsets(tmp_path_factory, seed, name):
    model, zone = load_model("ward-deterioration"), ZoneInfo(name)

    def scored(written, **given):
        folder = tmp_path_factory.mktemp("ward")
        for file, rows in a_ward(seed, zone).items():
            cells = [
                {k: written(c) if isinstance(c, datetime) else c for k, c in r.items()}
                for r in rows
            ]
            write_csv(folder / file, cells)
        options = CohortOptions.over(for_scoring(model.manifest, given), given)
        table = open_reader(options, model.manifest.vocabulary, labelled=False).read([folder])
        risks = model.score(table.encode(model.encoder).bags).scores.probability
        return table.records.select("id", "date", "truth", risk=risks).sort("id", "date").rows()

    expected = scored(datetime.isoformat)
    assert {truth for _, _, truth, _ in expected} >= {True, False}
    assert (
        scored(lambda time: time.astimezone(zone).replace(tzinfo=None), timezone=name) == expected
    )


@PROPERTY
@given(st.integers(0, 999), st.sampled_from(ZONES))
def test_nothing_is_a_finding_before_it_was_known(tmp_path_factory, seed, name):
    """Each event has a code of its own, so a prediction's findings say which events it saw."""
    chance, zone, folder = random.Random(seed), ZoneInfo(name), tmp_path_factory.mktemp("known")
    first = datetime(2024, chance.choice([3, 11]), chance.choice([2, 9]), tzinfo=UTC)

    def some_time():
        """As it is written, and when it has surely passed."""
        local = (first + timedelta(minutes=chance.randrange(1, 4000, 2))).astimezone(zone)
        if chance.random() < 0.3:
            following = datetime.combine(local.date() + timedelta(1), datetime.min.time(), zone)
            return str(local.date()), following.astimezone(UTC)
        return local.isoformat(), local.astimezone(UTC)

    rows, known = [], {}
    for n in range(60):
        (at, happened), (seen, recorded), lag = some_time(), some_time(), 5 * (n % 3 == 0)
        code, is_recorded = f"{'slow' if lag else 'fast'} {n}", n % 2
        rows.append({"who": 1, "at": at, "what": code, "value": "", "seen": seen * is_recorded})
        known[code] = max(happened + hours(lag), recorded if is_recorded else happened)
    moments = [
        first + timedelta(minutes=chance.randrange(2, 5000, 2), seconds=1) for _ in range(12)
    ]
    at = [{"subject_id": 1, "prediction_time": moment.isoformat()} for moment in moments]
    given = {"events": {"obs.csv": OBS | {"recorded": "seen"}}, "lag_hours": {"slow*": 5}}
    given |= {"timezone": name, "at": write_csv(folder / "at.csv", at)}
    reader = open_reader(CohortOptions.of(given), labelled=False)
    table = reader.read([write_csv(folder / "obs.csv", rows)])
    for row, moment in enumerate(moments):
        seen = {code for code, _, _ in table.statements_of(row)}
        assert seen == {code for code, time in known.items() if time <= moment}
