"""Columns that may not mean what they were read as. Each doubt names the option that settles it."""

import re
from collections import defaultdict
from collections.abc import Iterator

from service.inference.findings.vocabulary import Finding
from service.parsing import text
from service.parsing.errors import listed
from training.data.cohort import Cohort
from training.data.kinds import FEW
from training.data.merging import likely_pairs
from training.data.not_known import stand_out

MUCH_MISSING = 0.1


def doubts(cohort: Cohort) -> Iterator[str]:
    options, findings = cohort.options, cohort.vocabulary.findings
    if cohort.blank.history:  # Its findings are summaries, not a person's columns.
        return
    settled = {text.fold(name) for name in (*options.categorical, *options.numeric)}
    guessed = [finding for finding in findings if text.fold(finding.name) not in settled]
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
    yield from likely_pairs(findings, with_synonyms=not cohort.met.wide_columns)
    for names in _slots(guessed):
        yield (
            f"{listed(names)} hold the same values, and were read by position. If their order "
            "means nothing, name them with --symptoms."
        )
    columns = set(map(text.fold, cohort.columns_left_out)) | cohort.columns.keys()
    numbered = (f.name for f in findings if re.fullmatch(r".* \(\d+\)", f.name))
    if twice := [name for name in numbered if text.fold(name.rpartition(" ")[0]) in columns]:
        yield f"The header repeats names, so later ones are {listed(twice)}. --drop any copy."


def _coded_numbers(cohort: Cohort, names: list[str]) -> Iterator[str]:
    values: dict[str, set[float]] = {text.fold(name): set() for name in names}
    keys = {name: text.fold(name) for name in {name for name, _, _ in cohort.table.statements}}
    for name, _, cell in cohort.table.statements:
        if keys[name] in values and (found := text.quantity(text.fold(cell))):
            values[keys[name]].add(found[0])
    missing = {text.number(text.fold(word)) for word in cohort.options.missing}
    answers = []
    for name in names:
        seen = values[text.fold(name)]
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
    numbers = sum(text.number(text.fold(category)) is not None for category in finding.categories)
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
