import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import Finding, Vocabulary

NAMES = [
    *("Fever", "Cough", "Rash", "Genital thrush", "Loss of appetite", "No sweating", "Polyuria"),
    *("Hypertension", "Chest pain", "Weight loss", "Vomiting", "咳嗽"),
]
VOCABULARY = Vocabulary(
    findings=[Finding(name=n, kind="symptom", states=["present"], shares=[0.1]) for n in NAMES],
    aliases={"pyrexia": "Fever"},
)
ENCODER = Encoder(VOCABULARY)
DENIALS = [
    *("no {}", "No {}.", "denies {}", "without {}", "patient denies any {}", "doesn't have a {}"),
    *("negative for {}", "{}: no", "{} absent", "{}-free", "no signs of {}", "no_{}"),
]


def offered(phrase):
    return [(each["name"], each["state"]) for each in ENCODER.suggester(phrase)]


@pytest.mark.parametrize(
    ("phrase", "name"),
    [
        ("feever", "Fever"),
        ("caugh", "Cough"),
        ("thrush", "Genital thrush"),
        ("a bad cough", "Cough"),
        ("pain in chest", "Chest pain"),
        ("weightloss", "Weight loss"),
        ("vomit", "Vomiting"),
        ("Pyrexia", "Fever"),
        ("no sweating", "No sweating"),
        ("no sweatng", "No sweating"),
        ("咳", "咳嗽"),
    ],
)
def test_a_misspelling_or_a_part_finds_its_name(phrase, name):
    assert offered(phrase) == [(name, "present")]


@pytest.mark.parametrize(
    "phrase", ["HR", "hypotension", "pain in my knee", "weight gain", "car crash", "", "?"]
)
def test_shared_letters_and_opposites_are_not_offered(phrase):
    assert offered(phrase) == []


@pytest.mark.parametrize("form", DENIALS)
def test_a_denial_stays_one(form):
    for typed, name in [("fever", "Fever"), ("polyurea", "Polyuria"), ("pyrexia", "Fever")]:
        phrase = form.format(typed)
        assert offered(phrase) == [(name, "absent")]
        bag = ENCODER.encode({"symptoms": ["rash", phrase]})
        assert (bag.instances, bag.unknown, bag.cautions) == (
            ENCODER.encode({"symptoms": ["rash"]}).instances,
            [{"name": phrase, "reason": "unknown_name", "suggestions": [], "denies": [name]}],
            (),
        )


@pytest.mark.parametrize("phrase", ["cough but no fever", "no fever, but cough", "cough, no fever"])
def test_a_phrase_may_affirm_one_thing_and_deny_another(phrase):
    assert offered(phrase) == [("Cough", "present"), ("Fever", "absent")]


def test_to_lack_something_healthy_is_no_denial():
    assert ("Loss of appetite", "absent") not in offered("no appetite")
    assert offered("no loss of appetite") == [("Loss of appetite", "absent")]


@given(st.text(max_size=40), st.sampled_from(DENIALS))
def test_any_text_gets_at_most_three_different_known_names(phrase, form):
    for each in (phrase, form.format(phrase)):
        names = [name for name, _ in offered(each)]
        assert len(set(names) & set(NAMES)) == len(names) <= 3
