"""Learns what each code is, from the events inside the windows and from no others."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from aminet import text
from aminet.codes import BIRTH, DEATH, SEX_FINDING, key_of, sex_coded_by
from aminet.errors import no_such
from aminet.findings.summaries import SUMMARIES
from aminet.findings.vocabulary import FEWEST_PATIENTS, Concept, History, Kind, Subjects
from aminet.language.answers import answer_in, is_test_result, is_unsure
from aminet.study.definition import IndexRule, Study
from aminet.time import ALWAYS, DAY
from training.cohort.study import IS_DATE
from training.options import CohortOptions
from training.sources.cells import each

RAREST = 0.001  # Of the patients, in a large cohort.
OFTEN_REPEATED = 0.1  # Of the patients with a number. Below it, only the last value is kept.
COMMON = 0.5  # Of the patients.
USUAL = ("last", "lowest", "highest", "mean")
OF_STAYS = (*USUAL, "since")
_USES = (
    "any",
    "code",
    "kind",
    "unit",
    "name",
    "answer",
    "resource",
    "lasting",
    "timed",
    "untimed",
    "hour",
)


@dataclass
class Usage:
    """How one code is used."""

    # By (what, its value), such as ("unit", "mg/dL"), the patients who have it.
    patients: Counter[tuple[str, str]] = field(default_factory=Counter)

    def commonest(self, what: str) -> list[str]:
        own = [(-n, value) for (key, value), n in self.patients.items() if key == what]
        return [value for n, value in sorted(own) if -n >= FEWEST_PATIENTS]


def count_usage(
    events: pl.DataFrame, aliases: Mapping[str, str], history: History
) -> dict[str, Usage]:
    """By the key of each code, or of what it is an alias of."""
    kind = each(events["text"], _kind_of)
    events = events.with_columns(
        key=each(events["code"], Subjects(aliases, key_of)),
        kind=pl.when(pl.col("number").is_not_null()).then(pl.lit("number")).otherwise(kind),
        answer=pl.col("text") + "\0" + pl.col("answer"),
        any=pl.lit(""),
        lasting=pl.when("lasts").then(pl.lit("")),
        timed=pl.when(pl.col("time") != ALWAYS).then(pl.lit("")),
        hour=pl.when(~IS_DATE, pl.col("time") != ALWAYS).then(pl.lit("")),
        untimed=pl.when(pl.col("time") == ALWAYS).then(pl.lit("")),
    ).with_columns(
        unit=pl.when(pl.col("kind") == "number").then(
            pl.col("unit").fill_null(each(events["text"], _unit_in))
        )
    )
    found: defaultdict[str, Usage] = defaultdict(Usage)
    uses = events.select("key", "patient", *_USES).unique()
    for what in _USES:
        counts = uses.drop_nulls(what).group_by("key", what).agg(pl.n_unique("patient"))
        for key, value, patients in counts.iter_rows():
            found[key].patients[what, value] = patients
    # A number is repeated for a patient who has two different results within one look-back.
    look_back = np.inf if history.look_back_days is None else history.look_back_days * DAY
    differs = pl.any_horizontal(pl.col(c).ne_missing(pl.col(c).shift()) for c in ("number", "text"))
    is_near = pl.col("time").diff() <= look_back
    numbers = events.filter(kind="number").sort("key", "patient", "time")
    patients = numbers.with_columns(varies=differs & is_near).group_by("key", "patient")
    varied = patients.agg(pl.col("varies").slice(1).any()).group_by("key").agg(pl.sum("varies"))
    for key, count in varied.iter_rows():
        found[key].patients["repeated", ""] = count
    return dict(found)


def _kind_of(cell: str) -> str | None:
    """A `Kind`, or "result" for a test's positive or negative, or "bare" for no value at all."""
    normalised = text.normalise(cell)
    if normalised in text.MISSING | text.MISSING_NUMBER or is_unsure(normalised):
        return None if normalised else "bare"
    if text.quantity(normalised) and (text.number(normalised) is not None or _unit_in(cell)):
        return "number"
    if is_test_result(cell):
        return "result"
    return "category" if answer_in(cell) is None else "symptom"


def _unit_in(cell: str) -> str | None:
    """The "mm" of "3mm". What follows the number in "3 to 5 a week" or "2+" is no unit."""
    found = text.quantity(text.normalise(cell))
    unit = text.tidy(cell)[-len(found[1]) :] if found and found[1] else ""
    return (
        unit
        if re.fullmatch(r"(?!(st|nd|rd|th|[a-d])$)[^\W\d]\S*|[%°/]\S*|10[*^]\S+", unit)
        else None
    )


def _kind(usage: Usage) -> Kind:
    """A test's results stay a category, as "negative" says more than "not tested". Other yeses and
    noes are of a symptom, as is a code that mostly has no value: it is there or not."""
    votes = usage.commonest("kind")
    valued = next((vote for vote in votes if vote != "bare"), "symptom")
    if valued in ("number", "result"):
        return "number" if valued == "number" else "category"
    # "Never" beside "former" and "current" is one of the categories.
    return "category" if "category" in votes and votes[0] != "bare" else "symptom"


def merged(parts: Iterable[Mapping[str, Usage]]) -> dict[str, Usage]:
    found: defaultdict[str, Usage] = defaultdict(Usage)
    for part in parts:
        for key, usage in part.items():
            found[key].patients.update(usage.patients)
    return dict(sorted(found.items()))


def learn_concepts(
    usages: Mapping[str, Usage],
    patients: int,
    options: CohortOptions,
    earlier: Iterable[Concept],
    synonyms: Callable[[str], list[str]],
) -> tuple[list[Concept], list[str]]:
    """The concepts, and the codes that are too rare. The `earlier` ones stay as they are."""
    concepts, rare = list(earlier), []
    known = {
        key_of(code)
        for concept in concepts
        if not concept.is_clock
        for code in (*concept.codes, concept.name)
    }
    taken = {
        text.normalise(name) for concept in concepts for name in (concept.name, *concept.findings)
    }
    targets = {key_of(name): name for name in options.aliases.values()}
    # Age and sex come first, to have the first claim to their names.
    for key in sorted(usages, key=lambda key: (key != key_of(BIRTH), key)):
        usage = usages[key]
        codes = sorted(value for what, value in usage.patients if what == "code")
        if known.intersection(map(key_of, codes)) or DEATH in codes or key.startswith("aminet|"):
            continue
        if usage.patients["any", ""] < max(FEWEST_PATIENTS, RAREST * patients):
            rare.append(codes[0])
            continue
        is_named = key in targets and key not in map(key_of, codes)
        name = targets[key] if is_named else _name(codes[0], usage)
        concept = _concept(name, codes, usage, options, synonyms)
        # Of the score that --against names, only the last value is wanted.
        if key_of(getattr(options, "against", None) or "") not in map(key_of, (name, *codes)):
            concept = concept.model_copy(
                update={"summaries": _summaries(concept, usage, patients, options)}
            )
        for longer in (f"{name} ({codes[0].rpartition('|')[2]})", f"{name} ({codes[0]})"):
            if taken.intersection(map(text.normalise, (concept.name, *concept.findings))):
                concept = concept.model_copy(update={"name": longer})
        taken.update(map(text.normalise, (concept.name, *concept.findings)))
        concepts.append(concept)
    return concepts, rare


def _summaries(concept: Concept, usage: Usage, patients: int, study: Study) -> list[str]:
    """A number that is seldom repeated has only its last value. A common code that is no number
    may have its count and its recency."""
    asked = study.summaries or (OF_STAYS if study.stay else USUAL)
    names = [_since(study) if each == "since" else each for each in dict.fromkeys(asked)]
    if concept.lasts or BIRTH in concept.codes:
        return []
    if concept.kind == "number":
        if usage.patients["repeated", ""] < OFTEN_REPEATED * max(
            usage.patients["kind", "number"], 1
        ):
            return []
        recent = [f"recent {each}" for each in names if f"recent {each}" in SUMMARIES]
        names += (recent or ["recent mean"]) if study.recent_hours else []
    else:
        is_common = usage.patients["timed", ""] >= COMMON * patients
        names = ["last", *(n for n in names if is_common and SUMMARIES[n].unit is not None)]
    return [] if names == ["last"] else names


def _since(study: Study) -> str:
    """In hours for a study that counts in them."""
    index = study.index or IndexRule()
    hours = (study.look_back_hours, study.horizon_hours, index.every_hours, index.after_hours)
    return "hours since" if any(hours) else "days since"


def stay_clock(study: Study, codes: Iterable[str]) -> Concept:
    """The time since the latest event with one of these `codes`."""
    summary = _since(study)
    name = summary.replace("since", "in the stay").capitalize()
    own = sorted({code for code in codes if not code.startswith("aminet|")})
    return Concept(
        name=name, kind="number", codes=own, summaries=[summary], lasts=True, is_clock=True
    )


def with_score(history: History, code: str | None) -> History:
    """With a concept for the `code` of --against, if the model was trained without it."""
    known = {
        key_of(name) for concept in history.concepts for name in (concept.name, *concept.codes)
    }
    if not code or key_of(code) in known:
        return history
    score = Concept(name=code, kind="number", codes=[code])
    return history.model_copy(update={"concepts": [*history.concepts, score]})


def _name(code: str, usage: Usage) -> str:
    if code == BIRTH:
        return "Age"
    if sex := sex_coded_by(code):
        return SEX_FINDING + sex
    name = next(
        iter(usage.commonest("name")), code.replace("//", ": ") if "|" not in code else code
    )
    return text.tidy(name)[:200]


def _concept(
    name: str,
    codes: list[str],
    usage: Usage,
    options: CohortOptions,
    synonyms: Callable[[str], list[str]],
) -> Concept:
    if BIRTH in codes:
        return Concept(name=name, kind="number", codes=codes, unit="years")
    keys = {text.normalise(name), *map(key_of, codes)}
    kind = _kind(usage)
    if keys.intersection(map(key_of, options.numeric)):
        kind = "number"
    units = [unit for key, unit in options.units.items() if key_of(key) in keys]
    answers = (each.split("\0", 1) for each in reversed(usage.commonest("answer")))
    return Concept(
        name=name,
        kind=kind,
        codes=list(dict.fromkeys([*codes, *(each for code in codes for each in synonyms(code))])),
        unit=next(iter(units + usage.commonest("unit")), None) if kind == "number" else None,
        lasts=usage.patients["lasting", ""] > 0,
        is_dated=usage.patients["timed", ""] >= max(usage.patients["untimed", ""], 1),
        holds_dates=usage.patients["timed", ""] > 0 == usage.patients["hour", ""],
        answers={text.tidy(code): text.tidy(name) for code, name in answers}
        if kind == "category"
        else {},
        resources=sorted(value for what, value in usage.patients if what == "resource"),
    )


def chosen(concepts: list[Concept], rare: list[str], options: CohortOptions) -> dict[str, str]:
    """The findings that --drop and --keep leave out, and which did."""
    names = {
        finding: {*map(key_of, (finding, concept.name, *concept.codes))}
        for concept in concepts
        for finding in concept.findings
    }
    every = set().union(*names.values(), map(key_of, (*rare, *options.breakdowns)))
    for option in {"drop", "keep"}.difference(options.inherited):
        for name in getattr(options, option):
            if key_of(name) not in every:
                raise no_such("finding or code", name, names, where=f"--{option}")
    drop, keep = (set(map(key_of, each)) for each in (options.drop, options.keep))
    unkept = {name: "not in --keep" for name, keys in names.items() if keep and not keys & keep}
    return unkept | {name: "--drop" for name, keys in names.items() if keys & drop}
