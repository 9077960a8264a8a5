"""How often an everyday phrase is offered the right one of MDD's findings.

  python -m benchmarks.phrases DATA/clinical
  python -m benchmarks.phrases DATA/clinical --tune

The phrases and their right names are model-labelled. A phrase with no right name matches nothing.
Thresholds are chosen with --tune, which reads only the development set.
"""

import argparse
import csv
import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

from benchmarks.measure import print_table
from service.inference.consultation.meanings import Meanings
from service.inference.consultation.synonyms import public_synonyms
from service.inference.consultation.text_model import TextModel
from service.inference.encoding.spelling import Ranker, Suggester
from service.inference.findings.vocabulary import Finding, Vocabulary

COLUMNS = ["Right among three", "Right first", "Only wrong ones", "Offered where nothing matches"]


def vocabulary_of(path: Path) -> Vocabulary:
    records = map(json.loads, path.read_text().splitlines())
    names = sorted({name for each in records for name in each["symptoms"] + each["absent"]})
    return Vocabulary(
        findings=[Finding(name=n, kind="symptom", states=["present"], shares=[0]) for n in names]
    )


def read_phrases(part: str) -> dict[str, set[str]]:
    with Path(__file__).with_name(f"phrases_{part}.csv").open() as file:
        return {row["phrase"]: set(row["right"].split("|")) - {""} for row in csv.DictReader(file)}


def rates(
    phrases: dict[str, set[str]], suggester: Suggester, ranker: Ranker | None
) -> Iterator[str]:
    """Every phrase is a complaint, so a name that is offered as absent is wrong."""
    matched, unmatched = list[list[bool]](), list[list[bool]]()
    for phrase, right in phrases.items():
        offered = suggester(phrase, ranker)
        hits = [each["name"] in right and each["state"] == "present" for each in offered]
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
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    vocabulary = vocabulary_of(arguments.data / "mdd_train.jsonl")
    suggester, model = Suggester(vocabulary), TextModel(arguments.text_model)
    synonyms = public_synonyms(finding.name for finding in vocabulary.findings).by_name
    full = Meanings.of(vocabulary, model, synonyms)
    rankers: dict[str, Ranker | None] = {
        "Spelling": None,
        "Spelling and the text model": (Meanings.of(vocabulary, model, {})),
        "Spelling, the text model and synonyms": full,
    }
    if arguments.tune:
        for least, margin in product((0.45, 0.5, 0.55, 0.6, 0.65), (0.1, 0.15, 0.2)):
            tried = replace(full, least=least, margin=margin)
            rankers[f"Cosine over {least}, within {margin} of the best"] = tried
    phrases = read_phrases("development" if arguments.tune else "test")
    rows = ([name, *rates(phrases, suggester, ranker)] for name, ranker in rankers.items())
    print_table(["Suggestions by", *COLUMNS], rows)


if __name__ == "__main__":
    main()
