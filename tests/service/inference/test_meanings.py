from collections import Counter

import pytest

from aminet.consultation.meanings import Meanings, says_normal
from aminet.consultation.text_model import TextModel, TextModelError
from aminet.findings.spelling import Suggester
from aminet.findings.vocabulary import Finding, Vocabulary
from aminet.language.wordings import everyday_wordings, groups
from aminet.text import normalise, stems

NAMES = [
    "SEROQUEL_0",
    "Perphenazine_0",
    "Simvastatin 10 MG Oral Tablet",
    "Insulin",
    "Sodium",
    "Potassium",
    "Hepatitis B surface antigen",
    "Klebsiella pneumoniae isolated",
    "Decreased oral intake",
    "Itchy eyes",
    "Headache",
    "Shortness of breath",
    "Depressed affect (finding)",
    "Bruxism",
]


@pytest.fixture(scope="module")
def offered():
    try:
        model = TextModel("Xenova/all-MiniLM-L6-v2")
    except TextModelError as error:
        pytest.skip(str(error))
    findings = [Finding(name=n, kind="symptom", states=["present"], shares=[0]) for n in NAMES]
    vocabulary = Vocabulary(findings=findings)
    meanings = Meanings.of(vocabulary, model, {"Bruxism": ["teeth grinding"]})
    suggester = Suggester(vocabulary)
    return lambda phrase: [each["name"] for each in suggester(phrase, meanings)]


def test_a_sure_wording_has_one_meaning():
    keys = Counter(key for group in groups() for key in set(map(stems, group.same)))
    assert [key for key, count in keys.items() if count > 1] == []
    assert [w for group in groups() for w in group.wordings if not w or w != normalise(w)] == []


def test_a_name_gets_only_the_sure_wordings_of_its_group():
    found = everyday_wordings(["Anaemia (disorder)", "Vomiting", "Hazy", "Parking"])
    assert list(found) == ["Anaemia (disorder)", "Vomiting"]
    assert "throwing up" in found["Vomiting"]
    assert "being sick" not in found["Vomiting"]


@pytest.mark.parametrize(
    ("phrase", "name"),
    [
        ("gets puffed on the stairs", "Shortness of breath"),
        ("hardly touches her meals", "Decreased oral intake"),
        ("feeling gloomy", "Depressed affect (finding)"),
        ("grinds his teeth", "Bruxism"),
        ("on quetiapine", "SEROQUEL_0"),
        ("perphenazin", "Perphenazine_0"),
        ("sodium level", "Sodium"),
        ("grew klebsiella", "Klebsiella pneumoniae isolated"),
    ],
)
def test_a_phrase_finds_its_finding_and_no_other(offered, phrase, name):
    assert offered(phrase) == [name]


@pytest.mark.parametrize(
    "phrase",
    [
        *("olanzapine", "fluphenazine", "pravastatin 10 mg oral tablet", "gliclazide", "lithium"),
        *("magnesium", "hepatitis c antigen", "streptococcus pneumoniae isolated"),
        *("itchy scalp", "earache", "increased appetite", "wheezy"),
        *("eating well", "breathing normally", "mood is good", "seen this morning"),
    ],
)
def test_what_is_only_like_a_finding_gets_nothing(offered, phrase):
    assert offered(phrase) == []


@pytest.mark.parametrize(
    "phrase", ["can't hear well", "paler than normal", "fine tremor", "clear discharge"]
)
def test_a_complaint_is_not_taken_for_normal(phrase):
    assert not says_normal(phrase)
