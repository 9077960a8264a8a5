"""The made-up ward as its hospital's HL7 v2 feed would tell of it."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from training.sources.synthetic import Row

CODES = {
    "Heart rate": ("8867-4", "LN", "/min"),
    "Respiratory rate": ("9279-1", "LN", "/min"),
    "Systolic pressure": ("8480-6", "LN", "mm[Hg]"),
    "Oxygen saturation": ("59408-5", "LN", "%"),
    "Temperature": ("8310-5", "LN", "Cel"),
    "NEWS": ("NEWS", "L", ""),
}
HOME, INTENSIVE_CARE = "01", "02"


def ward_messages(flowsheet: Sequence[Row], stays: Sequence[Row]) -> list[str]:
    """In order of time. Segments end in CR, and times have no offset."""
    told = sorted(_told(flowsheet, stays), key=lambda each: each[0])
    return [
        f"MSH|^~\\&|WARD|EXAMPLE|AMINET||{_time(time)}||{kind}|{number}|P|2.5.1\r"
        + "".join(f"{segment}\r" for segment in segments)
        for number, (time, kind, segments) in enumerate(told, start=1)
    ]


def _told(flowsheet: Sequence[Row], stays: Sequence[Row]) -> Iterator[tuple[str, str, list[str]]]:
    people: dict[str, str] = {}
    for number, stay in enumerate(sorted(stays, key=lambda stay: stay["admitted"]), start=1):
        person = people.setdefault(stay["patient"], _person(stay))
        visit = {2: "I", 3: f"{stay['ward']}^^{stay['bed']}", 19: f"V{number}"}
        visit[44] = _time(stay["admitted"])
        yield stay["admitted"], "ADT^A01", [person, _segment("PV1", visit)]
        if stay["deteriorated"]:
            event = {3: "DETERIORATED^Deteriorated^L", 5: _time(stay["deteriorated"])}
            segments = [person, _segment("PV1", visit), _segment("DG1", event)]
            yield stay["deteriorated"], "ADT^A08", segments
        if stay["left"]:
            visit |= {36: INTENSIVE_CARE if stay["deteriorated"] else HOME, 45: _time(stay["left"])}
            yield stay["left"], "ADT^A03", [person, _segment("PV1", visit)]
    for number, row in enumerate(flowsheet, start=1):
        order = _segment("OBR", {3: f"O{number}", 4: "VITALS^Vital signs^L", 7: _time(row["time"])})
        results = [
            _segment("OBX", {2: "NM", 3: f"{code}^{name}^{system}", 5: row[name], 6: unit, 11: "F"})
            for name, (code, system, unit) in CODES.items()
            if row.get(name)
        ]
        yield row["time"], "ORU^R01", [people[row["patient"]], order, *results]


def _person(stay: Row) -> str:
    """Their next birthday comes after their last stay."""
    born = datetime.fromisoformat(stay["admitted"]) - timedelta(365.25 * int(stay["age"]) + 30)
    name = "^".join(reversed(stay["name"].split(" ", 1)))
    fields = {3: f"{stay['patient']}^^^EXAMPLE^MR", 5: name, 7: f"{born:%Y%m%d}"}
    return _segment("PID", fields | {8: stay["sex"][0].upper()})


def _segment(name: str, fields: dict[int, str]) -> str:
    return "|".join([name, *(fields.get(number, "") for number in range(1, max(fields) + 1))])


def _time(text: str) -> str:
    return f"{datetime.fromisoformat(text):%Y%m%d%H%M%S}"
