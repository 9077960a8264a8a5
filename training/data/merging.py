"""Findings that are one thing under two names: those that `[aliases]` merges, and likely others."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from service.inference.consultation.synonyms import public_synonyms
from service.inference.findings.vocabulary import Finding
from service.parsing.text import fold, stems

MOST_PAIRS = 12


def merged_names(names: Iterable[str], aliases: Mapping[str, str]) -> list[str]:
    """Those of a table's names that share a finding with another, folded."""
    if not aliases:
        return []
    subjects = {fold(alias): fold(name) for alias, name in aliases.items()}
    alike = defaultdict(set)
    for key in map(fold, set(names)):
        alike[subjects.get(key, key)].add(key)
    return sorted(key for keys in alike.values() if len(keys) > 1 for key in keys)


def likely_pairs(findings: Iterable[Finding], *, with_synonyms: bool) -> Iterator[str]:
    """A doubt about symptoms with the same stems, or that the ontology calls one thing."""
    symptoms = sorted((f for f in findings if f.kind == "symptom"), key=lambda f: -sum(f.shares))
    names = [finding.name for finding in symptoms]
    synonyms = public_synonyms(names).by_name if with_synonyms and len(names) > 1 else {}
    commonest: dict[tuple[str, ...], str] = {}
    pairs = []
    for name in names:
        if (key := stems(fold(name))) in commonest:
            pairs.append((name, commonest[key]))
        else:
            for each in (fold(name), *synonyms.get(name, ())):
                commonest.setdefault(stems(each), name)
    if shown := pairs[:MOST_PAIRS]:
        lines = (" = ".join(json.dumps(n, ensure_ascii=False) for n in pair) for pair in shown)
        yield (
            "Some findings may be one thing under two names, such as {!r} and {!r}. "
            "To merge a pair, add its line under [aliases] in the config:".format(*shown[0])
            + "".join(f"\n    {line}" for line in lines)
        )
