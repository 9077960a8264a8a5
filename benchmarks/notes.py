"""How well denials and findings are read from notes.

  python -m benchmarks.notes DATA/text
  python -m benchmarks.notes DATA/text --tune    # the development notes, with each mistake

The real sections are model-labelled. The other notes are model-written too.
"""

import argparse
import csv
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, cast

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
Labelled = dict[str, Any]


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
    stated = offered = right = flipped = 0
    for note in _lines(f"notes_{'development' if is_tuning else 'test'}"):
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


def sections(data: Path, *, is_tuning: bool) -> list[Labelled]:
    """The odd rows are held out. A row with no line of labels has none of the findings."""
    labels = {each["row"]: each for each in _lines("note_sections_labels")}
    with (data / "note_sections.csv").open() as file:
        rows = list(enumerate(csv.DictReader(file)))[0 if is_tuning else 1 :: 2]
    return [labels.get(n, {}) | {"text": row["section_text"]} for n, row in rows]


def sureness(lexicon: Lexicon, notes: list[Labelled], *, is_shown: bool = False) -> Counter[str]:
    """A reading is a finding that is offered, or set aside as not the patient's. A sure one is
    wrong unless the label agrees, and so is one that the label calls ambiguous."""
    counts = Counter[str]()
    for note in notes:
        truth = {n: state for state in ("present", "absent", "either") for n in note.get(state, ())}
        truth |= {name: round(value, 1) for name, value in note.get("values", {}).items()}
        reading = Note(lexicon, note["text"]).reading()
        for each in cast(list[Labelled], [*reading["mentions"], *reading["unread"]]):
            for first in each.get("suggestions", [])[:1]:
                said = first["state"] if first["value"] is None else round(first["value"], 1)
                is_right = truth.get(first["name"]) == (None if "reason" in each else said)
                kind = "guessed" if each.get("is_guess") else "right" if is_right else "wrong"
                counts[kind] += 1
                if is_shown and kind != "right":
                    around = note["text"][max(each["start"] - 70, 0) : each["end"] + 30]
                    print(
                        kind, each["text"], said, truth.get(first["name"]), repr(around), sep=" | "
                    )
    return counts


def _lines(name: str) -> list[Labelled]:
    lines = Path(__file__).with_name(f"{name}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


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
    part, figures = "development" if arguments.tune else "test", []
    for name, notes in (
        ("Real sections", sections(arguments.data, is_tuning=arguments.tune)),
        ("Triage notes", _lines(f"triage_{part}")),
    ):
        counts = sureness(Lexicon(vocabulary), notes, is_shown=arguments.tune)
        sure = counts["right"] + counts["wrong"]
        figures.append([name, _share(sure, counts.total()), _share(counts["wrong"], sure)])
    print_table(["Readings of", "Sure", "Wrong, of the sure"], figures)
    synonyms = public_synonyms(finding.name for finding in vocabulary.findings).by_name
    meanings = Meanings.of(vocabulary, TextModel(arguments.text_model), synonyms)
    results = [
        [name, *_note_row(Lexicon(vocabulary), ranker, is_tuning=arguments.tune)]
        for name, ranker in (("Wordings", None), ("Wordings and the text model", meanings))
    ]
    print_table(["Notes read by", "Recall", "Precision", "With the wrong state or value"], results)


if __name__ == "__main__":
    main()
