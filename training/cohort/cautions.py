"""What an analyst should hear about a cohort before trusting a model trained on it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from aminet import text
from aminet.codes import BIRTH, canonical
from aminet.errors import listed
from aminet.fhir.resources import CLINICAL
from aminet.findings.encoder import Encoder
from aminet.findings.interpreter import Interpreter, start_codes
from aminet.findings.vocabulary import Concept, Finding, Vocabulary, stray_aliases
from aminet.model.targets import duration
from training.cohort.cohort import Cohort
from training.cohort.duplicates import repeats, same_bags
from training.cohort.kinds import FEW, likely_pairs
from training.cohort.leakage import leaks
from training.cohort.not_known import stand_out
from training.cohort.table_reader import VARIES

# Columns that may not mean what they were read as. Each doubt names the option that settles it.

MUCH_MISSING = 0.1


def doubts(cohort: Cohort) -> Iterator[str]:
    options, findings = cohort.options, cohort.vocabulary.findings
    if cohort.blank.history:  # Its findings are summaries, not a person's columns.
        return
    settled = {text.normalise(name) for name in (*options.categorical, *options.numeric)}
    guessed = [finding for finding in findings if text.normalise(finding.name) not in settled]
    yield from _coded_numbers(cohort, [f.name for f in guessed if f.kind == "number"])
    if gappy := [c.name for c in cohort.columns.values() if c.unanswered > MUCH_MISSING]:
        yield (
            f"Over a tenth is missing in the yes/no columns {listed(gappy, 12)}. As symptoms, 'no' "
            "and 'not recorded' look the same. Use --categorical to tell them apart."
        )
    if unsure := [column.name for column in cohort.columns.values() if column.may_be_thousands]:
        yield (
            f"In {listed(unsure, 12)}, a number such as 1.250 was read as a decimal. If the point "
            "parts thousands, use --decimal comma."
        )
    if codes := [finding.name for finding in guessed if _numbered(finding)]:
        yield f"{listed(codes, 12)} were read as codes. If they are amounts, use --numeric."
    # Names in lists are people's own words; a table's columns were chosen to differ.
    yield from likely_pairs(findings, with_synonyms=not cohort.provenance.wide_columns)
    for names in _slots(guessed):
        yield (
            f"{listed(names)} hold the same values, and were read by position. If their order "
            "means nothing, name them with --symptoms."
        )
    columns = set(map(text.normalise, cohort.columns_left_out)) | cohort.columns.keys()
    numbered = (f.name for f in findings if re.fullmatch(r".* \(\d+\)", f.name))
    if twice := [name for name in numbered if text.normalise(name.rpartition(" ")[0]) in columns]:
        yield f"The header repeats names, so later ones are {listed(twice)}. --drop any copy."


def _coded_numbers(cohort: Cohort, names: list[str]) -> Iterator[str]:
    values: dict[str, set[float]] = {text.normalise(name): set() for name in names}
    keys = {name: text.normalise(name) for name in {name for name, _, _ in cohort.table.statements}}
    for name, _, cell in cohort.table.statements:
        if keys[name] in values and (found := text.quantity(text.normalise(text.written(cell)))):
            values[keys[name]].add(found[0])
    missing = {text.number(text.normalise(word)) for word in cohort.options.missing}
    answers = []
    for name in names:
        seen = values[text.normalise(name)]
        codes = stand_out(seen)
        if seen - codes - missing == {1, 2}:
            answers.append(name)
        if erased := sorted(seen.intersection(missing) - codes):
            yield (
                f"In {name!r}, {erased[0]:g} counts as not recorded, but lies among real values. "
                f"To keep it, replace --missing with --codes 'COLUMNS:{erased[0]:g}=missing'."
            )
    if answers:
        yield (
            f"{listed(answers, 12)} hold 1 and 2, and were read as amounts. If they are answers, "
            f"say which is which: --codes '{answers[0]}:1=yes,2=no'. Or use --categorical or "
            "--numeric."
        )


def _numbered(finding: Finding) -> bool:
    numbers = sum(
        text.number(text.normalise(category)) is not None for category in finding.categories
    )
    return numbers > FEW and numbers > 0.9 * len(finding.categories)


def _slots(findings: list[Finding]) -> Iterator[list[str]]:
    """Columns such as dx1 and dx2 that share most of many values."""
    by_stem = defaultdict(list)
    for finding in findings:
        if len(finding.categories) > 3 and (stem := re.fullmatch(r"(.*\D)\d+", finding.name)):
            by_stem[stem[1]].append(finding)
    for first, *rest in by_stem.values():
        if rest and 2 * len(set(first.categories) & set(rest[0].categories)) > len(
            rest[0].categories
        ):
            yield [finding.name for finding in (first, *rest)]


# Whether a cohort is large enough for its findings, by the criteria of Riley et al. (2019).

SHRINKAGE = 0.9
OPTIMISM = 0.05  # In Nagelkerke's R².
RISK_MARGIN = 0.05
EXPLAINED = 0.15  # Nagelkerke's R², as usually assumed before a model exists.


def patients_needed(parameters: int, rate: float, explained: float = EXPLAINED) -> int:
    """The fewest that give little shrinkage, little optimism and a precise overall risk."""
    r_squared = explained * (1 - (rate**rate * (1 - rate) ** (1 - rate)) ** 2)  # Cox and Snell's.
    shrinkage = max(SHRINKAGE, explained / (explained + OPTIMISM))
    for_effects = parameters / ((shrinkage - 1) * math.log(1 - r_squared / shrinkage))
    return math.ceil(max(for_effects, (1.96 / RISK_MARGIN) ** 2 * rate * (1 - rate)))


def parameters_of(vocabulary: Vocabulary) -> int:
    """As a regression would count them. The network has more."""
    return sum(
        len(finding.states) or max(len(finding.categories) - 1, 1)
        for finding in vocabulary.findings
    )


def sample_size_cautions(cohort: Cohort) -> list[str]:
    """Of several classes, every pair must be large enough to be told apart."""
    parameters, counts = parameters_of(cohort.vocabulary), cohort.labels.counts
    if cohort.shares_events:
        counts = np.array([max(cohort.patients - cohort.cases, 1), cohort.cases])
    needed = max(
        math.ceil(patients_needed(parameters, one / (one + other)) * (counts.sum() / (one + other)))
        for one, other in combinations(counts[np.flatnonzero(counts)].tolist(), 2)
    )
    if cohort.patients >= needed:
        return []
    return [
        f"The sample size is small for {len(cohort.vocabulary.findings):,} findings: Riley's "
        f"criteria ask for about {needed:,} patients, and there are {cohort.patients:,}. The model "
        "may be overfitted, and its risks unstable. Choose fewer findings with --keep or --drop."
    ]


def reach_cautions(vocabulary: Vocabulary) -> list[str]:
    if not vocabulary.history:
        return []
    interpreter = Interpreter(vocabulary.history.concepts, vocabulary.aliases)
    aliases = defaultdict(list)
    for alias in vocabulary.aliases:
        if concept := interpreter.concept(alias):
            aliases[concept.name].append(alias)
    for clock in (concept for concept in vocabulary.history.concepts if concept.is_clock):
        aliases[clock.name] = start_codes(clock, vocabulary.aliases)
    kept = {finding.name for finding in vocabulary.findings}
    unreached = [
        concept.name
        for concept in vocabulary.history.concepts
        if kept.intersection(concept.findings) and not _is_reached(concept, aliases[concept.name])
    ]
    if not unreached:
        return []
    return [
        f"No coded FHIR record can give {listed(unreached)} ({len(unreached):,} in all), so "
        "$predict and CDS Hooks will score without them. If you serve FHIR, give each a "
        "system|code in [aliases], or leave it out with --drop."
    ]


def _is_reached(concept: Concept, aliases: list[str]) -> bool:
    if BIRTH in concept.codes:
        return True
    is_read = not concept.resources or not {*CLINICAL, "Patient"}.isdisjoint(concept.resources)
    return any(map(_has_system, [*aliases, *(concept.codes if is_read else ())]))


def _has_system(code: str) -> bool:
    system, bar, _ = canonical(code).partition("|")
    return bool(bar) and ":" in system  # FHIR's systems are URIs.


def cautions(cohort: Cohort) -> list[str]:
    vocabulary, bags = cohort.vocabulary, cohort.bags
    found = [*leaks(cohort), *cohort.labels.cautions(cohort.cases)]
    found += [*sample_size_cautions(cohort), *cohort.notes, *doubts(cohort)]
    if slips := cohort.encoded.implausible(cohort.table):
        found.append(
            f"{len(slips):,} rows have an impossible value, which counts as not recorded. The "
            f"first is {cohort.table.place(min(slips))}: {slips[min(slips)]}"
        )
    if len(cohort.lasting_exclusions) < len(cohort.options.exclude):
        found.append(
            "A version stores no rule of --exclude that may name a patient. Give it again to "
            "`evaluate` and to `fit --from`."
        )
    events = Encoder(vocabulary).summariser
    names = {
        a: name for a, name in vocabulary.aliases.items() if not (events and events.concept(a))
    }
    found += stray_aliases(names, vocabulary)[:12]
    for name, reason in cohort.columns_left_out.items():
        if "identifiers" in reason:
            hint = "" if cohort.options.id else " If it is the patient, name it with --id."
            found.append(f"{name!r} looks like {reason}, and was left out.{hint}")
    if varying := [name for name, reason in cohort.columns_left_out.items() if reason == VARIES]:
        found.append(
            f"{listed(varying)} differ between a patient's rows, and were left out. If one lists "
            "findings, name it with --symptoms. If the rows are visits, use --encounter."
        )
    is_one_visit = not (cohort.options.encounter or cohort.options.date)
    unnamed = cohort.table.records["id"].is_null().to_numpy()
    if copies := int(repeats(cohort.groups)[unnamed].sum()):
        found.append(
            f"{copies:,} of {len(cohort):,} rows have exactly another row's findings, and stay in "
            "its fold. If you know that they are copies of one record, use --drop-duplicates. If "
            "they are different patients, name the patient with --id."
        )
    elif copies := int(repeats(cohort.groups, same_bags(bags), cohort.y).sum()) * is_one_visit:
        found.append(
            f"{copies:,} rows repeat the findings and label of their patient's other rows. If they "
            "are copies, use --drop-duplicates."
        )
    return found


MOST_LISTED, ON_A_SCREEN = 5000, 12
REMINDER = (
    "Callers must have every one of these findings at the time of prediction. Leave out, with "
    "--drop, any that is recorded only later."
)


def describe_finding(finding: Finding) -> str:
    if finding.kind == "number":
        return f"{finding.knots[0]:g} to {finding.knots[-1]:g} {finding.unit or ''}".strip()
    return listed(finding.categories) if finding.kind == "category" else " or ".join(finding.states)


def by_reason(left_out: dict[str, str]) -> dict[str, list[str]]:
    reasons = defaultdict(list)
    for name, reason in sorted(left_out.items()):
        reasons[reason].append(name)
    return dict(sorted(reasons.items()))


def summary(cohort: Cohort, *, in_full: bool) -> Iterator[str]:
    vocabulary, most = cohort.vocabulary, MOST_LISTED if in_full else ON_A_SCREEN
    yield f"Read {', '.join(cohort.sources)}"
    yield from cohort.read
    if history := vocabulary.history:
        days = history.look_back_days
        window = "at any time before" if days is None else f"in the {duration(days)} up to"
        yield f"Findings are events {window} each prediction (--look-back-days changes this)"
    whole = cohort.whole or cohort
    yield f"{whole.patients:,} patients, in {len(whole):,} records"
    ids = (repr(name) for name, reason in cohort.columns_left_out.items() if reason == "the id")
    if not history:
        yield f"A patient is each {next(ids, 'row')} (--id changes this)"
    described = whole.labels.describe(cohort.options.label)
    if cohort.shares_events:
        described = (
            f"{cohort.cases:,} events. They follow {described.replace('events', 'records', 1)}"
        )
    yield described
    if cohort.whole:
        yield (
            f"A patient's records are near copies, so training uses an even sample of "
            f"{len(cohort.representative):,}, and {cohort.is_extra.sum():,} more with the event"
        )
    for reason, count in cohort.rows_left_out.items():
        yield f"Rows left out, {reason}: {count:,}"

    count = len(vocabulary.findings)
    yield f"\n{count:,} findings (--numeric, --categorical, --codes and --drop change one)"
    # Values first: a long list of symptoms must not hide a column of the wrong kind.
    shown = sorted(vocabulary.findings, key=lambda f: f.kind == "symptom")[:most]
    width = min(40, max(len(finding.name) for finding in shown))
    for finding in shown:
        share = f"in {min(sum(finding.shares), 1):4.0%}"
        yield f"  {finding.name:{width}}  {finding.kind:8}  {share}  {describe_finding(finding)}"
    if more := len(vocabulary.findings) - len(shown):
        yield f"  and {more:,} more, which --dry-run lists"
    for name, column in vocabulary.list_columns.items():
        yield f"  {name!r} lists findings that are {column} (--symptoms, --absent)"
    for name, codes in vocabulary.codes.items():
        meanings = listed(f"{code}={meaning or 'missing'}" for code, meaning in codes.items())
        yield f"  In {name!r}, {meanings} (--codes)"
    if cohort.rare:
        yield f"  {len(cohort.rare):,} left out as too rare: {listed(cohort.rare, 12)}"
    yield "\nColumns left out (--numeric or --categorical keeps one that was misjudged)"
    for reason, names in by_reason(cohort.columns_left_out).items():
        yield f"  {reason}: {listed(names, most)}"
    yield f"\n{REMINDER}"
