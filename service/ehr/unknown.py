"""A record's codes that a model lacks, as a request would name them, for the log to keep."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from service.ehr import codes
from service.ehr.facts import Fact, current, time_of
from service.ehr.resources import Concept
from service.ehr.statuses import LeftOutError
from service.ehr.values import FindingValue
from service.errors import RefusalError
from service.inference.encoding.encoder import Encoder
from service.inference.findings.vocabulary import Statement
from service.parsing.text import fold
from service.parsing.units import same_unit

MOST_LOGGED = 100
LONGEST_VALUE = 64  # Characters.


def unknown_findings(facts: Iterable[Fact], encoder: Encoder) -> dict[str, FindingValue]:
    """The most recent, by the rules for known findings. None can change this model's risk."""
    groups: defaultdict[str, list[Fact]] = defaultdict(list)
    names: dict[str, str] = {}
    for fact in facts:
        if name := codes.key_of(fact.code):
            groups[key := fold(name)].append(fact)
            names[key] = min(name, names.get(key, name))
    by_recency = sorted(groups, key=lambda key: (max(map(time_of, groups[key])), key), reverse=True)
    found: dict[str, tuple[str, FindingValue]] = {}
    for key in by_recency[:MOST_LOGGED]:
        with suppress(LeftOutError, RefusalError):
            written = set()
            for fact in current(groups[key]):
                written.add(_written(fact))
            value, *others = written
            if value is None or others:
                continue
            name = names[key]
            statement: Statement = name, "value", str(value)
            # A list column's value would be read as symptoms, and two aliases may disagree.
            is_plain = list(encoder.value_statements({name: value})) == [statement]
            if is_plain and (reading := encoder.read(statement)):
                found.setdefault(reading.subject, (name, value))
    return dict(found.values())


def _written(fact: Fact) -> FindingValue | None:
    value: FindingValue | None
    if isinstance(fact.value, Concept):
        coded, _, displays, _ = codes.names_of(fact.value)  # Free text may be a name or address.
        answer = codes.answer_of(fact.value)
        value = next(iter(displays or coded), None) if answer is None else answer
    elif isinstance(fact.value, float) and not same_unit(fact.unit, None):
        value = f"{fact.value:.12g} {fact.unit}"  # A later model must not guess the unit.
    else:
        value = fact.value
    return value if len(str(value)) <= LONGEST_VALUE else None
