import tomllib

import pytest

from aminet.errors import RefusalError
from aminet.findings.encoder import Encoder
from tests.support.cohorts import read, understood, write_csv, write_jsonl
from training.cohort.cautions import cautions

ALIASES = {"Dizzy": "Dizziness"}
# Under each of the two names: present, denied, or not recorded.
ANSWERS = [(a, b) for a in (True, False, None) for b in (True, False, None)] * 6
WORDS = {True: "yes", False: "no", None: ""}


def patients(*, merged):
    for n, (a, b) in enumerate(ANSWERS):
        either = None if a is b is None else bool(a or b)
        own = {"Dizziness": either} if merged else {"Dizziness": a, "Dizzy": b}
        yield n, own | {"Cough": n % 4 == 0}


def lists(path, people):
    def named(said, answer):
        return [name for name in said if said[name] is answer]

    rows = [
        {"symptoms": named(said, True), "absent": named(said, False), "relapse": n % 2}
        for n, said in people
    ]
    return write_jsonl(path.with_suffix(".jsonl"), rows), {}


def wide(path, people):
    rows = [{"relapse": n % 2} | {k: WORDS[v] for k, v in said.items()} for n, said in people]
    return write_csv(path, [row | {"age": 20 + n} for n, row in enumerate(rows)]), {}


def long(path, people):
    rows = [
        {"patient": n, "item": name, "result": WORDS[answer], "relapse": n % 2}
        for n, said in people
        for name, answer in said.items()
        if answer is not None
    ]
    return write_csv(path, rows), {"id": "patient", "long": "item", "value": "result"}


@pytest.mark.parametrize("shape", [lists, wide, long])
def test_two_merged_names_read_as_one_name_would(tmp_path, shape):
    path, options = shape(tmp_path / "two.csv", patients(merged=False))
    two = read(path, aliases=ALIASES, **options)
    one = read(shape(tmp_path / "one.csv", patients(merged=True))[0], **options)
    assert understood(two) == understood(one)
    assert two.vocabulary.findings == one.vocabulary.findings

    # Scoring the table as it was written, and each patient as a request, gives the same bags.
    encoder, table = Encoder(two.vocabulary), read(path, **options).table
    assert table.encode(encoder).bags.tokens.tolist() == one.bags.tokens.tolist()
    for row, tokens in enumerate(one.bags.tokens):
        bag = encoder.bag(table.statements_of(row))
        assert [each.token for each in bag.instances] == tokens[tokens > 0].tolist()
    with pytest.raises(RefusalError, match="disagree"):
        encoder.encode({"symptoms": ["Dizzy"], "absent": ["dizzy"]})


def test_merged_columns_keep_their_own_codes(tmp_path):
    rows = [
        {"Dizziness": n % 2, "Dizzy": 1 + (n % 3 == 0), "relapse": n % 5 == 0} for n in range(60)
    ]
    codes = {"Dizzy": {"1": "no", "2": "yes"}}
    cohort = read(write_csv(tmp_path / "t.csv", rows), aliases=ALIASES, codes=codes)
    encode = Encoder(cohort.vocabulary).encode
    sent = [{"Dizzy": 1}, {"Dizzy": 2}, {"Dizziness": 1}]
    assert [len(encode({"values": each}).instances) for each in sent] == [0, 1, 1]


def test_the_latest_result_counts_under_either_name(tmp_path):
    rows = [
        {"patient": n, "item": name, "result": value + n % 7, "day": day, "relapse": n % 2}
        for n in range(40)
        for name, value, day in [("Na", 120, "2024-01-20"), ("Sodium", 20, "2024-01-15")]
    ]
    options = {"id": "patient", "long": "item", "value": "result", "date": "day"}
    cohort = read(write_csv(tmp_path / "t.csv", rows), aliases={"Na": "Sodium"}, **options)
    assert cohort.vocabulary.findings[0].knots[0] >= 120


def test_likely_pairs_come_with_the_lines_that_merge_them(tmp_path):
    names = ["Dizziness", "Dizzy", "Stuffy nose", "Nasal congestion", "Hepatitis A", "Hepatitis B"]
    people = [(n, dict.fromkeys(names[: 1 + n % 6], n % 7 > 0)) for n in range(90)]
    path, _ = lists(tmp_path / "t", people)
    (doubt,) = (each for each in cautions(read(path)) if "two names" in each)
    aliases = tomllib.loads(doubt.partition("\n")[2])
    assert aliases == {"Dizzy": "Dizziness", "Nasal congestion": "Stuffy nose"}
    assert not any("two names" in each for each in cautions(read(path, aliases=aliases)))
