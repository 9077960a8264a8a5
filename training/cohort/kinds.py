"""What each column holds: a symptom, a category, a number, or nothing that a model should see.

- A symptom's cells are yes/no, Y/N, true/false, t/f, 1/0, present/absent, Checked/Unchecked, or yes
  and no in the common languages.
- A number may have a decimal point or comma, and perhaps one unit.
- A category is any other text, or a code. A code has leading zeros, a form like `V45`, or a column
  name such as `ward_id`, `icd10` or `diag_1`.

An empty cell and `?` are always missing. Letter case and stray spaces never matter.

- A symptom is a finding only when it is yes. Its absence is a finding only if the file lists
  denials, in an `absent` list or in long rows.
- A number such as `<0.5` counts as 0.5. `NA`, `N/A`, `NaN`, `null` and `-` are missing.
- A number with a unit stops the fit if most of its column seems to be in another. An impossible one
  is missing, if under 5 patients have such a value.
- A code for "not known", such as 7, 9, 99, 999 or -1, is missing if it lies apart from a column's
  other numbers. If under 5 patients have a small one and it may be a real value, the fit stops and
  asks.
- A category is text, so `042`, `42` and `250.80` stay apart. `None` and `NA` are categories too.

Dates, free text, identifiers, row numbers, cells such as `120/80` and constant columns are left
out. So is a column that holds the outcome again:

- It tells how or when follow-up ended, or is named as its length, as `OS_months` is.
- It alone gives the label, with an AUC or accuracy of 0.93. A number needs 0.995, since a good test
  reaches less.

`--numeric`, `--categorical` or `--keep` keeps such a column. A strong finding that stays gets a
warning of possible leakage.

Check these in the dry run:

- Codes that are plain numbers may be read as numbers. Declare them `--categorical`. A workbook that
  stores 42 and only displays `042` gives `42`.
- Answers coded 1 and 2 need `--codes` before callers can send yes and no.
- A yes/no column with gaps does not tell "no" from "not recorded", unless you declare it
  `--categorical`.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from aminet import text
from aminet.delimited import UNNAMED
from aminet.errors import TableError, listed
from aminet.findings.plausibility import limits_of
from aminet.findings.vocabulary import Finding, Kind, State, Subjects
from aminet.language.wordings import public_synonyms
from aminet.text import normalise, stems
from training.cohort.table import Table
from training.options import CohortOptions
from training.sources.unit_faults import Results, UnitFaults

FEW = 10  # With no more distinct numbers than this, words beside them make a set of categories.
ENOUGH = 20  # Fewer cells than this may all differ by chance.

_SUBJECT = (
    r"(patient|pat|pt|subject|person|member|participant|record|row|case|encounter|visit|admission"
    r"|hadm|stay|study|unique)"
)
_PLACE = r"(ward|unit|hospital|site|clinic|centre|center|provider|doctor|physician|room|bed|item)"
_PATIENT_NAME = re.compile(
    rf"(.* )?(mrn|uuid|ssn)|{_SUBJECT} ?(id|no\.?|nr|num|number|key|name|#)|\w*{_SUBJECT}p?id"
    r"|(pat|participant|patient|subject|person)|(p|usubj|subj)id|(first |last |sur)name|.*姓名"
)
_ID_NAME = re.compile(rf"(.* )?(id|nbr|identifier)|{_SUBJECT}|name|index|no\.?|#|unnamed: \d+|.*号")
_CODE_NAME = re.compile(
    r"(.* )?(id|codes?|zip|postcode|icd ?\d*|cpt|drg|snomed|loinc)( .*)?|(diag|dx|diagnosis) ?\d*"
    rf"|\w*({_PLACE}(id|code|no|nr)|(zip|post|icd\d*|diagnosis|drug)code)"
)
# Such as 007-41000 or MR00123, but not a negative amount.
_SERIAL = re.compile(r"(?!-\d{1,7}$)(?=.*[a-z-])[a-z]*-?[\d-]*\d{4}[a-z\d-]*")
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|dob|日期)( .*)?")
_FOLLOW_UP_NAME = re.compile(
    r"(.* )?(follow.?up|fu ?time|surv(ival)? ?(time|days|months|years)|tte)( .*)?"
    r"|(.* )?time ?to (event|death|relapse|recurrence|progression|readmission)( .*)?"
    r"|(os|dfs|rfs|pfs|dss|efs|surv|survival|fu|[rd])?[ .]?(time|days|months)"
    r"|os|dfs|rfs|pfs|survival"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/.年]\d\d?[-/.月]\d{{1,4}}日?|\d\d?[- ]?{_MONTH}[- ]?\d{{2,4}}"
    rf"|{_MONTH}[- ](\d\d?,? )?\d{{2,4}}|(19|20)\d\d(-[01]\d|[01]\d[0-3]\d))([t ].*)?"
    r"|\d\d?:\d\d(:\d\d)?( ?[ap]m)?"
)
_DAY_NUMBER = re.compile(r"(3[6-9]|4\d)\d{3}(\.\d+)?")  # The years 1998 to 2036.
_POINT_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_HUNDREDS = re.compile(r"[1-9]\d\d")  # Beside 950, 1.250 is likelier a thousand and more.
_CODE = re.compile(r"0\d+(\.\d+)?|[a-z]\d{2,}(\.\w+)?")
_TWO_NUMBERS = re.compile(r"\d{2,3} ?/ ?\d{2,3}")
_LIST = re.compile(r"\[[\"'].*\]|[^;|]+[;|].+")
_UNIT = re.compile(r"[^\W\d].*|[%°/{\[(×*].*|10[*^e]\d.*|1\d*/\D.*")
MOST_UNITS = 3  # More different words after its numbers make a column text, as of addresses.


class Column(NamedTuple):
    name: str
    kind: Kind
    unit: str | None = None
    unanswered: float = 0.0  # The share of a yes/no column that is missing.
    may_be_thousands: bool = False  # Every point in it has three digits after it.
    denials: bool = True  # Whether a symptom that was denied is a finding.


class NoFindingError(Exception):
    """With the reason, which `fit` prints."""


@dataclass
class Tally:
    """All that a table says under one name."""

    name: str
    states: Counter[str] = field(default_factory=Counter)
    cells: Counter[str] = field(default_factory=Counter)  # Normalised, in order of appearance.
    examples: dict[str, tuple[str, State, str]] = field(default_factory=dict)
    patients: Counter[str] = field(default_factory=Counter)  # By normalised cell, or by state.
    holders: int = 0  # The patients who have any of them.
    has_text: bool = False  # Otherwise its numbers were settled as they were read.


def tally(table: Table, options: CohortOptions) -> dict[str, Tally]:
    """By normalised name, in alphabetical order, so that the order of columns changes nothing."""
    missing = text.MISSING | set(map(text.normalise, options.missing))
    aliases = {text.normalise(alias): name for alias, name in options.aliases.items()}
    keys: dict[str, Tally] = {}
    tallies: dict[str, Tally] = {}
    numbers: dict[str, int] = {}
    subjects = np.zeros(len(table.statements), np.int64)  # 0 where nothing is recorded.
    patients = table.patient_counts(np.arange(len(subjects))).tolist()
    for index, count in enumerate(table.counts().tolist()):
        name, state, value = table.statements[index]
        statement = name, state, (cell := text.written(value))
        if not count:
            continue
        if name not in keys:
            shown = aliases.get(text.normalise(name), name)
            keys[name] = tallies.setdefault(text.normalise(shown), Tally(shown))
        seen, normalised = keys[name], text.normalise(cell) if state == "value" else state
        if state != "value":
            seen.states[state] += count
        elif normalised in missing:
            continue
        else:
            seen.cells[normalised] += count
            seen.examples.setdefault(normalised, statement)
            seen.has_text |= isinstance(value, str)
        seen.patients[normalised] += patients[index]
        subjects[index] = numbers.setdefault(seen.name, len(numbers) + 1)
    holders = table.patient_counts(subjects)
    for seen in tallies.values():
        seen.holders = int(holders[numbers[seen.name]]) if seen.name in numbers else 0
    return dict(sorted(tallies.items()))


def infer_columns(
    table: Table, tallies: Mapping[str, Tally], options: CohortOptions, known: Mapping[str, Column]
) -> tuple[dict[str, Column], dict[str, str]]:
    """The findings by normalised name, and why each other column is none."""
    declared: dict[str, Kind] = {key: column.kind for key, column in known.items()}
    declared.update((text.normalise(name), "category") for name in options.categorical)
    declared.update((text.normalise(name), "number") for name in options.numeric)
    units = {key: column.unit for key, column in known.items()}
    units.update((text.normalise(name), unit) for name, unit in options.units.items())
    columns, left_out = {}, {}
    for key, seen in tallies.items():
        try:
            kind = declared.get(key) or _guess(key, seen)
        except NoFindingError as reason:
            left_out[seen.name] = str(reason)
            continue
        unit = _checked_unit(table, seen, units.get(key)) if kind == "number" else None
        answers = [n for normalised, n in seen.cells.items() if text.yes_no(normalised) is not None]
        is_yes_no = kind == "symptom" and len(answers) > 1 and not seen.states
        unanswered = 1 - sum(answers) / len(table) if is_yes_no else 0.0
        pointed = [
            cell for cell in seen.cells if "." in cell and kind == "number" and seen.has_text
        ]
        unsure = (
            bool(pointed) and not options.decimal and all(map(_POINT_THOUSANDS.fullmatch, pointed))
        )
        if unsure and any(_HUNDREDS.fullmatch(normalised) for normalised in seen.cells):
            statement = seen.examples[pointed[0]]
            raise TableError(
                f"{table.place_of(statement)}: {statement[2]!r} in {seen.name!r} may have a "
                "decimal mark or a thousands separator. Say --decimal point or comma."
            )
        name = known[key].name if key in known else seen.name
        columns[key] = Column(name, kind, unit, unanswered, unsure)
    return columns, left_out


def _guess(key: str, seen: Tally) -> Kind:
    cells = {
        normalised: n
        for normalised, n in seen.cells.items()
        if normalised not in text.MISSING_NUMBER
    }
    if not cells:
        if seen.states:
            return "symptom"
        raise NoFindingError("empty")
    if seen.name.startswith(UNNAMED.partition("{")[0]):
        raise NoFindingError("no header")
    if all(text.yes_no(normalised) is not None for normalised in cells) and set(cells) != {"f"}:
        return "symptom"
    total, many = sum(cells.values()), len(cells) > FEW
    if _share(cells, _DATE) > 0.8 or (many and _DATE_NAME.fullmatch(key)):
        raise NoFindingError("dates")
    key = text.normalise(re.sub(r"(?<=[a-z])(?=(ID|Id|Code)$)", " ", seen.name))
    is_serial = _share(cells, _SERIAL) > 0.9 and not _CODE_NAME.fullmatch(key)
    is_varied = len(cells) > total / 10 and (_ID_NAME.fullmatch(key) or is_serial)
    if many and (is_varied or _PATIENT_NAME.fullmatch(key)):
        raise NoFindingError("identifiers")
    if many and _share(cells, _TWO_NUMBERS) > 0.8:
        raise NoFindingError("two numbers in each cell; split them")
    if many and _share(cells, _LIST) > 0.3:
        raise NoFindingError("lists; name the column with --symptoms")
    if _holds_numbers(key, seen, cells):
        _check_amounts(key, cells)
        return "number"
    # Chinese has no spaces, so length counts too.
    words = sum(
        n * max(len(normalised.split()), len(normalised.encode()) // 12)
        for normalised, n in cells.items()
    )
    words_each = words / total
    if total >= ENOUGH and len(cells) > total * (0.4 if words_each >= 2 else 0.9):
        raise NoFindingError("free text" if words_each >= 2 else "identifiers")
    if many and words_each >= 8:
        raise NoFindingError("free text")
    return "category"


def _check_amounts(key: str, cells: Mapping[str, int]) -> None:
    many = len(cells) > FEW
    if many and all(map(_DAY_NUMBER.fullmatch, cells)):
        raise NoFindingError("dates, as a spreadsheet's day numbers")
    if counts_rows(cells):
        raise NoFindingError("row numbers or identifiers")
    if many and _FOLLOW_UP_NAME.fullmatch(key):
        raise NoFindingError("named as the length of follow-up (see --follow-up)")


def is_code_name(key: str) -> bool:
    return any(each.fullmatch(key) for each in (_CODE_NAME, _ID_NAME, _PATIENT_NAME))


def _share(cells: Mapping[str, int], pattern: re.Pattern[str]) -> float:
    return sum(n for normalised, n in cells.items() if pattern.fullmatch(normalised)) / sum(
        cells.values()
    )


def _holds_numbers(key: str, seen: Tally, cells: Mapping[str, int]) -> bool:
    """True also where a few cells are not numbers, so that they are reported, not hidden."""
    if _CODE_NAME.fullmatch(key) or any(map(_CODE.fullmatch, cells)):
        return False
    numbers = {normalised for normalised in cells if text.number(normalised) is not None}
    if len(cells) <= FEW:
        # A score from 0 to 5 may have a unit too. Without a space, "1st" and "2a" are categories.
        units = {text.unit_key(found[1]) for f in cells if " " in f and (found := text.quantity(f))}
        if len(units) == 1 and _UNIT.fullmatch(unit := units.pop()):
            numbers = {
                normalised for normalised in cells if text.number(normalised, unit) is not None
            }
        has_plain = any(normalised[0] not in "<>≤≥" for normalised in numbers)
        unsure = any(re.fullmatch(r"\d+,\d{3}", normalised) for normalised in cells)
        return unsure or (has_plain and len(numbers) == len(cells) and "none" not in seen.cells)
    numeric = [
        normalised for normalised in cells if normalised in numbers or _looks_measured(normalised)
    ]
    words = Counter(parsed[1] for normalised in numeric if (parsed := text.quantity(normalised)))
    phrases = [word for word in words if re.search(r"[^\W\d]{3} [^\W\d]{2}", word)]
    is_text = len(words) > MOST_UNITS or len(phrases) > 1
    if is_text and 5 * (words[""] + max(words.values())) < 4 * words.total():
        return False
    return 2 * len(numeric) > len(cells)


def _looks_measured(normalised: str) -> bool:
    parsed = text.quantity(normalised)
    if parsed is None or (parsed[1][:1] in ".,'0123456789" and not _UNIT.fullmatch(parsed[1])):
        return re.fullmatch(r"[+-]?\d[\d,.' ]*[^\d-]*|-?inf", normalised) is not None
    return _UNIT.fullmatch(parsed[1]) is not None


def counts_rows(cells: Mapping[str, int]) -> bool:
    whole = [normalised.removesuffix(".0") for normalised in cells]
    total = sum(cells.values())
    if total < ENOUGH or not all(normalised.isdecimal() for normalised in whole):
        return False
    if min(map(len, whole)) >= 8 and len(cells) > total / 10:
        return True
    numbers = list(map(float, whole))
    in_order = numbers in (sorted(numbers), sorted(numbers, reverse=True))
    dense = max(numbers) - min(numbers) < 2 * total
    return len(cells) > 0.95 * total and (in_order or dense)


def _checked_unit(table: Table, seen: Tally, unit: str | None) -> str | None:
    """The column's one unit. Any cell that is not a number in it stops the run."""
    parsed = {
        normalised: text.quantity(normalised)
        for normalised in seen.cells
        if normalised not in text.MISSING_NUMBER
    }
    units: Counter[str] = Counter()
    for normalised, found in parsed.items():
        if found and _UNIT.fullmatch(found[1]):
            units[found[1]] += seen.cells[normalised]
    if unit is None and 2 * units.total() > seen.cells.total():
        commonest = units.most_common(1)[0][0]
        example = next(
            normalised for normalised, found in parsed.items() if found and found[1] == commonest
        )
        unit = text.tidy(seen.examples[example][2])[-len(commonest) :]
    unread = [
        normalised
        for normalised in parsed
        if text.number(normalised, text.normalise(unit or "")) is None
    ]
    if not unread:
        return unit
    statement = seen.examples[unread[0]]
    found = parsed[unread[0]]
    if found and found[1] in units:
        cause = f"is not in the unit of the rest ({unit or 'none'}). Convert them to one unit"
    elif re.search(r"\d[.,]\d{3}", unread[0]):
        cause = "may have a decimal mark or a thousands separator. Say --decimal point or comma"
    else:
        words = listed(seen.examples[normalised][2] for normalised in unread)
        cause = f"is not a number. If {words} means 'not recorded', say so with --missing"
    raise TableError(
        f"{table.place_of(statement)}: {statement[2]!r} in {seen.name!r} {cause}. "
        "If the column holds codes, name it in --categorical."
    )


MOST_PAIRS = 12


def merged_names(names: Iterable[str], aliases: Mapping[str, str]) -> list[str]:
    """Those of a table's names that share a finding with another, normalised."""
    if not aliases:
        return []
    subject, alike = Subjects(aliases), defaultdict(set)
    for key in map(normalise, set(names)):
        alike[subject(key)].add(key)
    return sorted(key for keys in alike.values() if len(keys) > 1 for key in keys)


def likely_pairs(findings: Iterable[Finding], *, with_synonyms: bool) -> Iterator[str]:
    """A doubt about symptoms with the same stems, or that the ontology calls one thing."""
    symptoms = sorted((f for f in findings if f.kind == "symptom"), key=lambda f: -sum(f.shares))
    names = [finding.name for finding in symptoms]
    synonyms = public_synonyms(names).by_name if with_synonyms and len(names) > 1 else {}
    commonest: dict[tuple[str, ...], str] = {}
    pairs = []
    for name in names:
        if (key := stems(normalise(name))) in commonest:
            pairs.append((name, commonest[key]))
        else:
            for each in (normalise(name), *synonyms.get(name, ())):
                commonest.setdefault(stems(each), name)
    if shown := pairs[:MOST_PAIRS]:
        lines = (" = ".join(json.dumps(n, ensure_ascii=False) for n in pair) for pair in shown)
        yield (
            "Some findings may be one thing under two names, such as {!r} and {!r}. "
            "To merge a pair, add its line under [aliases] in the config:".format(*shown[0])
            + "".join(f"\n    {line}" for line in lines)
        )


def check_units(columns: Mapping[str, Column], tallies: Mapping[str, Tally], where: str) -> None:
    """Of a table to train on, against the units that it is said to be in."""
    faults = UnitFaults()
    for key, column in columns.items():
        if limits := limits_of(column.name, column.unit):
            read = ((text.quantity(cell), count) for cell, count in tallies[key].cells.items())
            results = Results.of((found[0], bool(found[1]), n) for found, n in read if found)
            faults.add(where, column.name, limits, results)
    faults.check()
