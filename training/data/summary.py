"""What was understood of a table, in words, before any time is spent on training."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from service.inference.findings.vocabulary import Finding
from service.inference.network.targets import duration
from service.parsing.errors import listed
from training.data.cohort import Cohort

MOST_LISTED = 300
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


def summary(cohort: Cohort, warnings: Sequence[str]) -> Iterator[str]:
    vocabulary = cohort.vocabulary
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
    yield whole.labels.describe(cohort.options.label)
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
    shown = sorted(vocabulary.findings, key=lambda f: f.kind == "symptom")[:MOST_LISTED]
    width = min(40, max(len(finding.name) for finding in shown))
    for finding in shown:
        share = f"in {min(sum(finding.shares), 1):4.0%}"
        yield f"  {finding.name:{width}}  {finding.kind:8}  {share}  {describe_finding(finding)}"
    if more := len(vocabulary.findings) - len(shown):
        yield f"  and {more:,} more"
    for name, column in vocabulary.list_columns.items():
        yield f"  {name!r} lists findings that are {column} (--symptoms, --absent)"
    for name, codes in vocabulary.codes.items():
        meanings = listed(f"{code}={meaning or 'missing'}" for code, meaning in codes.items())
        yield f"  In {name!r}, {meanings} (--codes)"
    if cohort.rare:
        yield f"  {len(cohort.rare):,} left out as too rare: {listed(cohort.rare, 12)}"
    yield "\nColumns left out (--numeric or --categorical keeps one that was misjudged)"
    for reason, names in by_reason(cohort.columns_left_out).items():
        yield f"  {reason}: {listed(names, MOST_LISTED)}"
    yield ""
    for warning in warnings:
        yield f"Warning: {warning}"
    yield REMINDER
