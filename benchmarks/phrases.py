"""How often an everyday phrase is offered the right one of a model's findings.

  python -m benchmarks.phrases DATA/clinical
  python -m benchmarks.phrases DATA/clinical --part aside
  python -m benchmarks.phrases DATA/clinical --part tune

The phrases and their right names are model-labelled. A phrase with no right name matches nothing.
The development set has two parts, and thresholds are chosen on `tune` alone. A row's `findings` is
`mdd` (the default), a demo, or `assorted`: the right names of those rows, as other hospitals might
write them.
"""

import argparse
import csv
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from aminet.consultation.meanings import Meanings
from aminet.consultation.text_model import TextModel
from aminet.findings.spelling import Ranker, Suggester
from aminet.findings.vocabulary import Finding, Vocabulary
from aminet.language.wordings import public_synonyms
from aminet.model.store import load_model
from benchmarks.measure import print_table

COLUMNS = ["Right among three", "Right first", "Only wrong ones", "Offered where nothing matches"]


class Phrase(NamedTuple):
    text: str
    right: set[str]  # Findings, or concepts for all their summaries.
    findings: str
    part: str


def read_phrases(name: str) -> list[Phrase]:
    with Path(__file__).with_name(f"phrases_{name}.csv").open(encoding="utf-8") as file:
        return [
            Phrase(
                row["phrase"],
                set(row["right"].split("|")) - {""},
                row.get("findings", "mdd"),
                row.get("part", name),
            )
            for row in csv.DictReader(file)
        ]


def vocabulary_of(findings: str, data: Path, phrases: Iterable[Phrase]) -> Vocabulary:
    if findings == "mdd":
        records = map(json.loads, (data / "mdd_train.jsonl").read_text().splitlines())
        names = {name for each in records for name in each["symptoms"] + each["absent"]}
    elif findings == "assorted":
        names = {name for each in phrases if each.findings == findings for name in each.right}
    else:
        return load_model(findings).manifest.vocabulary
    return Vocabulary(
        findings=[
            Finding(name=name, kind="symptom", states=["present"], shares=[0])
            for name in sorted(names)
        ]
    )


def is_among(name: str, right: set[str]) -> bool:
    return name in right or name.rpartition(", ")[0] in right


def rates(
    phrases: Iterable[Phrase], suggesters: Mapping[str, Suggester], rankers: Mapping[str, Ranker]
) -> Iterator[str]:
    """Every phrase is a complaint, so a name that is offered as absent is wrong."""
    matched, unmatched = list[list[bool]](), list[list[bool]]()
    for text, right, findings, _ in phrases:
        offered = suggesters[findings](text, rankers.get(findings))
        hits = [each["state"] == "present" and is_among(each["name"], right) for each in offered]
        (matched if right else unmatched).append(hits)
    for outcomes in (
        [any(hits) for hits in matched],
        [any(hits[:1]) for hits in matched],
        [bool(hits) and not any(hits) for hits in matched],
        [bool(hits) for hits in unmatched],
    ):
        yield f"{sum(outcomes) / len(outcomes):.0%} ({sum(outcomes)} of {len(outcomes)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--text-model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--part", choices=("test", "aside", "tune"), default="test")
    arguments = parser.parse_args()
    phrases = read_phrases("test" if arguments.part == "test" else "development")
    model = TextModel(arguments.text_model)
    suggesters, plain, full = dict[str, Suggester](), dict[str, Meanings](), dict[str, Meanings]()
    for findings in {each.findings for each in phrases}:
        vocabulary = vocabulary_of(findings, arguments.data, phrases)
        synonyms = public_synonyms(finding.name for finding in vocabulary.findings).by_name
        suggesters[findings] = Suggester(vocabulary)
        plain[findings] = Meanings.of(vocabulary, model, {})
        full[findings] = Meanings.of(vocabulary, model, synonyms)
    ways: dict[str, dict[str, Meanings]] = {
        "Spelling": {},
        "Spelling and the text model": plain,
        "Spelling, the text model and synonyms": full,
    }
    if arguments.part == "tune":
        for least, margin in product((0.44, 0.48, 0.52), (0.15, 0.3, 0.45)):
            ways[f"Cosine over {least}, decoy margin {margin}"] = {
                key: replace(each, least=least, decoy_margin=margin) for key, each in full.items()
            }
    asked = [each for each in phrases if each.part == arguments.part]
    rows = ([name, *rates(asked, suggesters, rankers)] for name, rankers in ways.items())
    print_table(["Suggestions by", *COLUMNS], rows)


if __name__ == "__main__":
    main()
