"""A prediction's reasons and warnings, as one nurse would say them to another."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from aminet.findings.prediction import Caution, ScoredFinding
from aminet.findings.vocabulary import Vocabulary
from aminet.model.targets import span

MOST_REASONS = 3
_DETAILS = {
    "lowest": "down to {amount}{within}",
    "highest": "up to {amount}{within}",
    "mean": "averaging {amount}{within}",
    "first": "from {amount}{within}",
    "count": "recorded {number} times{within}",
    "hours since": "last recorded {number} hours before",
    "days since": "last recorded {number} days before",
}
_WARNINGS = {
    "missing_value": "There is no {name}{within}, so the risk may be too low.",
    "value_out_of_range": "{name} is beyond what the model has seen, so the risk may be too low.",
    "unusable_event": "A result for {name} looked wrong, and was left out. Check it.",
    "bag_size_out_of_range": "The model has not seen a record as thin or as full as this one.",
    "many_unknown": "The model did not understand much of this record.",
    "never_together": "Some findings do not usually go together. Check them.",
    "full_bag": "The record is so long that some of it was not weighed.",
}


class Reason(TypedDict):
    text: Annotated[str, Field(description="A test that raises the risk, in words.")]
    observed_at: Annotated[datetime | None, Field(description="Of its latest value, if known.")]


class Wording:
    def __init__(self, vocabulary: Vocabulary) -> None:
        history = vocabulary.history
        concepts = history.concepts if history else []
        self._parts = {part.name: (c, part) for c in concepts for part in c.parts}
        self._units = {finding.name: finding.unit for finding in vocabulary.findings}
        self._clocks = {concept.name for concept in concepts if concept.is_clock}
        self._lasting = {concept.name for concept in concepts if concept.lasts}
        days, hours = history.look_backs if history else (None, None)
        self._within = f" in {'24 hours' if days == 1 else span(days)}" if days else ""
        self._recently = f" in {hours:g} hours" if hours else ""

    def reasons(
        self, findings: Sequence[ScoredFinding], as_of: datetime, ages: Mapping[str, int]
    ) -> list[Reason]:
        """The tests that raise the risk most, each with all its summaries together."""
        tests = defaultdict[str, list[ScoredFinding]](list)
        for finding in findings:
            tests[self._test_of(finding["name"])].append(finding)
        raises = {name: sum(f["contribution"] for f in own) for name, own in tests.items()}
        leading = sorted((name for name in raises if raises[name] > 0), key=lambda n: -raises[n])
        return [
            {
                "text": self._said(name, tests[name]),
                "observed_at": as_of - timedelta(seconds=ages[name]) if name in ages else None,
            }
            for name in leading[:MOST_REASONS]
        ]

    def warnings(self, cautions: Sequence[Caution]) -> list[Caution]:
        """Those about the model itself are for the page's banners."""
        said: dict[str, Caution] = {}
        for caution in cautions:
            name = self._test_of(caution.get("finding", "")) or "one test"
            if caution["code"] in _WARNINGS and name not in self._clocks:
                within = "" if name in self._lasting else self._within
                message = _WARNINGS[caution["code"]].format(name=name, within=within)
                said.setdefault(message, {**caution, "message": _capitalised(message)})
        return list(said.values())

    def _test_of(self, finding: str) -> str:
        return self._parts[finding][0].name if finding in self._parts else finding

    def _summary_of(self, finding: ScoredFinding) -> str:
        return self._parts[finding["name"]][1].summary if finding["name"] in self._parts else "last"

    def _said(self, name: str, findings: Sequence[ScoredFinding]) -> str:
        if name in self._clocks:
            hours = float(findings[0]["value"]) * (24 if self._units.get(name) == "d" else 1)
            return f"In for {hours / 24:.0f} days" if hours >= 48 else f"In for {hours:.0f} hours"
        said = name
        for last in (f for f in findings if self._summary_of(f) == "last"):
            if last["state"] == "value":
                said += f"{':' * isinstance(last['value'], str)} {self._amount(last)}"
            elif last["state"] == "absent":
                said = f"No {name}"
        others = [f for f in findings if self._summary_of(f) != "last" and f["contribution"] > 0]
        if leading := max(others, key=lambda finding: finding["contribution"], default=None):
            said += f", {self._detail(leading)}"
        return _capitalised(said)

    def _detail(self, finding: ScoredFinding) -> str:
        summary, number = self._summary_of(finding), float(finding["value"])
        within = self._recently if summary.startswith("recent ") else self._within
        if summary == "change":
            way = f"{'up' if number > 0 else 'down'} by {_number(abs(number))}"
            return f"{way if number else 'unchanged'}{within}"
        words = _DETAILS[summary.removeprefix("recent ")]
        return words.format(amount=self._amount(finding), number=_number(number), within=within)

    def _amount(self, finding: ScoredFinding) -> str:
        value, unit = finding["value"], self._units.get(finding["name"]) or ""
        if isinstance(value, str):
            return value
        return f"{_number(value)}{' ' * (unit[:1] not in '%/')}{unit}"


def _number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _capitalised(text: str) -> str:
    """A name such as pH keeps its case."""
    return text[:1].upper() + text[1:] if text[:2].islower() else text
