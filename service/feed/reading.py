"""What a message states: of its patients, their visits and their results.

Each of these gives an event:

- An admission, a registration, or a change of class: `ADMISSION//` and the class in PV1-2.
- A discharge: `DISCHARGE//` and the disposition in PV1-36.
- A transfer: `TRANSFER//` and the ward in PV1-3.
- PID: `MEDS_BIRTH`, `MEDS_DEATH`, `GENDER//F` or `GENDER//M`. A birth also gives a finding that
  training had as `age`.
- OBX, DG1: `system|code` for a known coding system, such as `LN`, and else the bare code.

The worklist shows the name, and the ward, room and bed of the stay. The patient is PID-3's
identifier of type `MR`, or its first. If two hospitals on one line may use the same number, choose
an identifier that they share with `--authority`.

- Order does not matter. The record goes by when each message was sent (MSH-7), and a repeat changes
  nothing.
- A stay ends only with its own visit's discharge (PV1-19, or else PID-18), or with a death. If a
  discharge was lost, have it sent again. A11, A12 and A13 cancel an admission, a transfer and a
  discharge.
- A result is known by its order, code, sub-id and time. `C` corrects it, and `D`, `W` or `""` takes
  it back. A run uses it as it now stands. Training and `score` see it as it stood at each
  prediction.
- A merge (A40, A34, A18, A30, A47) moves the old id's events, predictions and reviews to the new
  one. It cannot be undone.

Only those fields are stored, and text is cut at 256 characters. `erase`, `purge` and `backup` cover
the feed, and an erased patient's later messages are not kept.
"""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from functools import lru_cache

from aminet import units
from aminet.codes import SYSTEMS
from aminet.dates import iso_time, last_day
from aminet.feed.statements import (
    CORRECTED,
    DELETED,
    FINAL,
    PRELIMINARY,
    Kind,
    Notice,
    Result,
    Says,
)
from aminet.fields import MAX_NAME
from aminet.time import Clock, Time, When, instant
from service.db import ids
from service.db.feed import Message, Stream
from service.feed.segments import (
    DELETE,
    MAX_BYTES,
    Header,
    Segment,
    UnreadableError,
    digest_of,
    segments_of,
)
from service.logs import describe, log

# By the trigger event of ADT, what its PV1 says.
VISITS: dict[str, Kind] = {
    **dict.fromkeys(("A01", "A04"), "admit"),
    **dict.fromkeys(("A06", "A07"), "reclassify"),
    **dict.fromkeys(("A02", "A17"), "transfer"),
    "A03": "discharge",
    "A08": "update",
    "A11": "cancel admission",
    "A12": "cancel transfer",
    "A13": "cancel discharge",
}
PERSONS, MERGES = ("A28", "A31"), ("A18", "A30", "A34", "A40", "A47")
RESULTS = ("", "R01", "R30", "R31", "R32")  # Of ORU.
# By OBX-11. Any other is final. None has no result, or only confirms one.
STATUSES: dict[str, str | None] = {
    **dict.fromkeys("PRS", PRELIMINARY),
    **dict.fromkeys("CA", CORRECTED),
    **dict.fromkeys("DW", DELETED),
    **dict.fromkeys("INOXU"),
}
CODED, STRUCTURED, ATTACHMENTS = ("CE", "CWE", "CNE"), "SN", ("ED", "RP")
# By their names in HL7's table 0396, and as senders also write them.
CODING_SYSTEMS = {
    written: SYSTEMS[system]
    for system, names in {
        "LOINC": "LN",
        "SNOMED": "SCT SNOMED SNOMEDCT",
        "RxNorm": "RXNORM",
        "CVX": "CVX",
        "ICD10CM": "I10C ICD10CM ICD-10-CM",
        "ICD10": "I10 ICD10 ICD-10",
        "ICD9CM": "I9 I9C I9CDX ICD9CM ICD-9-CM",
        "CPT4": "C4",
        "NDC": "NDC",
        "ATC": "WC",
    }.items()
    for written in names.split()
}
_LOINC = re.compile(r"\d+-\d")
_TIME = re.compile(r"(\d{4})(\d\d)?(\d\d)?(\d\d(?:\d\d(?:\d\d(?:\.\d+)?)?)?)?([+-]\d{4})?")


@dataclass(frozen=True)
class Reader:
    timezone: str | None = None
    authority: str | None = None
    encoding: str = "utf-8"

    def read(self, block: bytes) -> tuple[Message, UnreadableError | None]:
        """It never raises, since the sender would then try the same message for ever."""
        header, received = Header.of(block), instant(ids.now())
        message = Message(_stream_of(header), received)
        try:
            if header is None or not header.kind[0]:
                raise UnreadableError("not_hl7")
            if message.stream == "other":
                return message._replace(outcome="unused"), None
            if len(block) > MAX_BYTES:
                raise UnreadableError("too_large")
            segments = list(segments_of(block, header, self.encoding))
            return _Walk(self, segments, received).into(message, digest_of(block, header)), None
        except UnreadableError as error:
            return message._replace(outcome=error.cause), error
        except Exception as error:
            log.error("feed_message_failed", **describe(error))
            return message._replace(outcome="internal_error"), UnreadableError("internal_error")


def _stream_of(header: Header | None) -> Stream:
    kind, trigger = header.kind if header else ("", "")
    if kind == "ADT" and trigger in (*VISITS, *PERSONS, *MERGES):
        return "admissions"
    return "results" if kind == "ORU" and trigger in RESULTS else "other"


class _Walk:
    """A segment belongs to the PID and the OBR before it."""

    def __init__(self, reader: Reader, segments: list[Segment], received: int) -> None:
        self._reader, self._segments, header = reader, segments, segments[0]
        self._trigger, self._is_adt = header["trigger"], header["type"] == "ADT"
        self._clock, sent = Clock(reader.timezone), _when(header, "sent")
        # With no zone, MSH-7's offset is that of the message's other times.
        self._offset: tzinfo | None = None if reader.timezone else getattr(sent, "tzinfo", None)
        self._is_bare = not (reader.timezone or self._offset)
        if (span := self._time(header, "sent")) is None:
            raise UnreadableError("unreadable_time", header.label("sent"))
        self._sent = max(span.start, min(span.end, received))
        self._at, self._patient, self._account = Time(self._sent, self._sent), "", ""
        self._visit = ""
        self._order: tuple[str, Time | None] = ("", None)  # Its id and its time.
        self._notices, self._results = list[Notice](), list[Result]()
        self._merges, self._seen = list[tuple[str, str]](), Counter[object]()

    def into(self, message: Message, digest: bytes) -> Message:
        for segment in self._segments[1:]:
            if segment.name not in ("EVN", "PID") and not self._patient:
                raise UnreadableError("no_patient")
            getattr(self, f"_{segment.name.lower()}")(segment)
        if not self._patient or (self._trigger in MERGES and not self._merges):
            raise UnreadableError("no_patient")
        if self._trigger in VISITS and all(notice.kind == "person" for notice in self._notices):
            raise UnreadableError("no_visit")
        said = {"notices": self._notices, "results": self._results, "merges": self._merges}
        return message._replace(digest=digest, sent=self._sent, is_bare=self._is_bare, **said)  # type: ignore[arg-type]

    def _evn(self, event: Segment) -> None:
        self._at = self._time(event, "occurred") or self._time(event, "recorded") or self._at

    def _pid(self, person: Segment) -> None:
        self._patient, self._account = self._id(person), _text(person["account"])
        self._visit, self._order, says = "", ("", None), Says()
        if name := " ".join(filter(None, (person["given"], person["family"]))):
            says["name"] = _text(name)[:MAX_NAME] or None
        if (sex := person["sex"].upper()) in ("F", "M", DELETE):
            says["sex"] = _text(sex) or None
        # Such as 00000000 for a stranger, who must still be listed.
        if born := _TIME.fullmatch(person["born"]):
            if iso_time(day := "-".join(filter(None, born.groups()[:3]))) or last_day(day):
                says["born"] = day
        elif person["born"] == DELETE:
            says["born"] = None
        if person["is dead"].upper() in ("N", "NO") or person["died"] == DELETE:
            says["died"] = None
        elif died := self._time(person, "died") or person["is dead"].upper() in ("Y", "YES"):
            says["died"] = died
        kind: Kind = "person" if self._is_adt else "mention person"
        self._notices.append(Notice(self._patient, "", kind, says))

    def _mrg(self, merge: Segment) -> None:
        if self._trigger in MERGES:
            self._merges.append((self._id(merge), self._patient))

    def _pv1(self, visit: Segment) -> None:
        kind = VISITS.get(self._trigger) if self._is_adt else "mention"
        self._visit, says = _text(visit["visit"]) or self._account, Says()
        if kind is None:
            return
        if kind not in ("update", "mention"):  # Those repeat, and are stored once.
            says["at"] = self._at
        if patient_class := _text(visit["class"]).upper():
            says["patient_class"] = patient_class
        elif kind in ("admit", "reclassify"):
            raise UnreadableError("no_visit")
        if disposition := _text(visit["disposition"]):
            says["disposition"] = disposition
        if admitted := self._time(visit, "admitted"):
            says["admitted"] = admitted
        if left := self._time(visit, "left"):
            says["left"] = left
        ward, *bed = (visit[name] for name in ("ward", "room", "bed"))
        if ward or any(bed):
            says["place"] = _text(ward), "-".join(filter(None, map(_text, bed)))
        self._notices.append(Notice(self._patient, self._visit, kind, says))

    def _obr(self, order: Segment) -> None:
        self._order = _text(order["order"] or order["placer's order"]), self._time(order, "time")

    def _obx(self, result: Segment) -> None:
        (order_id, time), (code, name), value = self._order, _coded(result, "code"), _value(result)
        status = STATUSES.get(result["status"].upper(), FINAL)
        status = DELETED if value == DELETE else status
        if not (code and status and (value or status == DELETED)):
            return
        time = self._time(result, "time") or time
        # Lines of one text, or two readings at one time, do not replace each other.
        self._seen[key := (self._patient, order_id, code, result["sub-id"], time)] += 1
        sub_id = f"{result['sub-id']}#{self._seen[key]}".removesuffix("#1")
        unit = _unit(_text(result["unit"]), result.part("unit", after=1))
        said = (None, None) if status == DELETED else (value[:MAX_NAME], unit)
        self._add(order_id, sub_id, code, name, said, status, time)

    def _dg1(self, diagnosis: Segment) -> None:
        code, name = _coded(diagnosis, "code", diagnosis["system"])
        status, time = (
            DELETED if diagnosis["action"] == "D" else FINAL,
            self._time(diagnosis, "time"),
        )
        if code:
            order_id = f"visit {self._visit}"
            self._add(order_id, "", code, name or diagnosis["name"], (None, None), status, time)

    def _add(
        self,
        order_id: str,
        sub_id: str,
        code: str,
        name: str,
        said: tuple[str | None, str | None],
        status: str,
        time: Time | None,
    ) -> None:
        which, span = (self._patient, order_id, sub_id, code), time or (None, None)
        self._results.append(Result(*which, name or None, *said, status, *span))

    def _id(self, segment: Segment) -> str:
        found = [n for n in segment.repetitions("id") if _text(segment.part("id", n))]
        if found and (wanted := self._reader.authority):
            names = ({segment.part("authority", n, sub=s).lower() for s in (0, 1)} for n in found)
            found = [n for n, own in zip(found, list(names), strict=True) if wanted.lower() in own]
            if not found:
                raise UnreadableError("other_authority", segment.label("id"))
        found.sort(key=lambda n: segment.part("id type", n) != "MR")
        id = segment.part("id", found[0]) if found else ""
        if not id or len(id) > MAX_NAME or "\N{REPLACEMENT CHARACTER}" in id:
            raise UnreadableError("no_patient")
        return id

    def _time(self, segment: Segment, name: str) -> Time | None:
        when = _when(segment, name)
        if isinstance(when, datetime):
            if when.tzinfo and self._is_bare:
                raise UnreadableError("mixed_times")
            when = when.replace(tzinfo=when.tzinfo or self._offset)
        elif when and self._offset:
            day = (
                datetime.combine(when, t, self._offset)
                for t in (datetime.min.time(), datetime.max.time())
            )
            return Time(*map(instant, day))
        return self._clock.place(when) if when else None


def _text(field: str) -> str:
    return "" if field == DELETE else field


def _when(segment: Segment, name: str) -> When | None:
    if not (text := _text(segment[name])):
        return None
    when: date | None = None
    if found := _TIME.fullmatch(text):
        day, (hour, offset) = "-".join(filter(None, found.groups()[:3])), found.groups("")[3:]
        when = iso_time(f"{day}T{hour}{offset}") if hour else iso_time(day) or last_day(day)
        if hour and when and not isinstance(when, datetime):  # Midnight.
            when = datetime.fromisoformat(f"{day}T00:00{offset}")
    if when is None:
        raise UnreadableError("unreadable_time", segment.label(name))
    return when


def _coded(segment: Segment, name: str, system: str = "") -> tuple[str, str]:
    """A code and its words. Of its two codings, one in a known system is preferred."""
    codings = []
    for at in (0, 3):
        code, words, written = (_text(segment.part(name, after=at + n)) for n in range(3))
        codings.append((code, words))
        written = (written or system).upper()
        known = CODING_SYSTEMS.get(
            "LN" if written == "LOINC" and _LOINC.fullmatch(code) else written
        )
        if code and known:
            return f"{known}|{code}", words or codings[0][1]
    (code, words), (other, _) = codings
    return code or other or words, words


def _value(result: Segment) -> str:
    """Empty if it says nothing. Several are one text, which no model takes for a number."""
    kind, values = result["type"].upper(), []
    for n in result.repetitions("value")[:100] if kind not in ATTACHMENTS else ():
        parts = [result.part("value", n, after=k) for k in range(4 if kind == STRUCTURED else 2)]
        if kind == STRUCTURED:
            values.append("".join(parts).removeprefix("="))
        else:
            values.append((kind in CODED and parts[1]) or parts[0])
    return "; ".join(filter(None, values))


@lru_cache(1024)
def _unit(code: str, words: str) -> str | None:
    """A laboratory may have its own code, beside the usual spelling."""
    is_in_words = words and not (code and units.is_known(code)) and units.is_known(words)
    return words if is_in_words else code or words or None
