"""How well denials and findings are read from notes.

  python -m benchmarks.notes DATA/text
  python -m benchmarks.notes DATA/text --tune    # the development notes, with each mistake

The notes are made up, and are model-written and model-labelled.
"""

import argparse
import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from aminet.consultation.meanings import Meanings
from aminet.consultation.notes import Mention, Note
from aminet.consultation.text_model import TextModel
from aminet.findings.lexicon import Lexicon
from aminet.findings.spelling import Ranker
from aminet.findings.vocabulary import Finding, Vocabulary
from aminet.language.wordings import public_synonyms
from aminet.model.store import load_model
from benchmarks.measure import print_table

Row = dict[str, str]


def lexicon_of(names: Iterable[str]) -> Lexicon:
    findings = [Finding(name=n, kind="symptom", states=["present"], shares=[0]) for n in set(names)]
    return Lexicon(Vocabulary(findings=sorted(findings, key=lambda each: each.name)))


def mentions(lexicon: Lexicon, text: str, by_meaning: Ranker | None = None) -> list[Mention]:
    note = Note(lexicon, text)
    for guess in note.guesses:
        if by_meaning:
            note.guess(guess, by_meaning)
    return note.reading()["mentions"]


def negation(rows: list[Row], *, is_told: bool) -> Counter[tuple[bool, bool]]:
    """Counts by (is negated, was read as absent). The model knows only the row's concept, which
    NegEx is told too, or else every concept of that report."""
    counts = Counter[tuple[bool, bool]]()
    for _, report in groupby(sorted(rows, key=itemgetter("report")), itemgetter("report")):
        own = list(report)
        shared = lexicon_of(row["concept"] for row in own)
        for row in own:
            lexicon = lexicon_of([row["concept"]]) if is_told else shared
            offers = (o for m in mentions(lexicon, row["sentence"]) for o in m["suggestions"])
            states = {each["state"] for each in offers if each["name"] == row["concept"]}
            counts[row["label"] == "negated", "absent" in states] += 1
    return counts


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.3f} ({part} of {whole})"


def _negation_rows(rows: list[Row]) -> Iterator[list[str]]:
    unseen = [row for row in rows if int(row["report"]) % 2 == 0]
    for name, some, is_told in (
        ("Its concept", rows, True),
        ("Every concept of the report", rows, False),
        ("Its concept; only reports that were not tuned on", unseen, True),
    ):
        counts = negation(some, is_told=is_told)
        right = counts[True, True]
        yield [
            name,
            _share(right, right + counts[True, False]),
            _share(right, right + counts[False, True]),
        ]


def _note_row(lexicon: Lexicon, by_meaning: Ranker | None, *, is_tuning: bool) -> list[str]:
    """As if each mention's first suggestion were confirmed."""
    path = Path(__file__).with_name(f"notes_{'development' if is_tuning else 'test'}.jsonl")
    stated = offered = right = flipped = 0
    for note in map(json.loads, path.read_text().splitlines()):
        truth = {(name, state) for state in ("present", "absent") for name in note[state]}
        truth |= {(name, f"{value:.1f}") for name, value in note["values"].items()}
        firsts = (each["suggestions"][0] for each in mentions(lexicon, note["text"], by_meaning))
        read = {
            (o["name"], o["state"] if o["value"] is None else f"{o['value']:.1f}") for o in firsts
        }
        stated, offered, right = stated + len(truth), offered + len(read), right + len(read & truth)
        flipped += sum(name in dict(truth) for name, _ in read - truth)
        if is_tuning and read != truth:
            print(
                f"{note['text']!r}\n  missed {sorted(truth - read)}, wrong {sorted(read - truth)}"
            )
    return [_share(right, stated), _share(right, offered), str(flipped)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--text-model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    if not arguments.tune:
        with (arguments.data / "negation.csv").open() as file:
            rows = _negation_rows(list(csv.DictReader(file)))
            print_table(["The model knows", "Recall", "Precision"], rows)

    vocabulary = load_model("everyday-diagnoses").manifest.vocabulary
    synonyms = public_synonyms(finding.name for finding in vocabulary.findings).by_name
    meanings = Meanings.of(vocabulary, TextModel(arguments.text_model), synonyms)
    results = [
        [name, *_note_row(Lexicon(vocabulary), ranker, is_tuning=arguments.tune)]
        for name, ranker in (("Wordings", None), ("Wordings and the text model", meanings))
    ]
    print_table(["Notes read by", "Recall", "Precision", "With the wrong state or value"], results)


if __name__ == "__main__":
    main()
