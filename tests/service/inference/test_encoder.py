import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet import text
from aminet.errors import RefusalError
from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import Finding, Vocabulary


def symptom(name, *states):
    return Finding(name=name, kind="symptom", states=states, shares=[0.1] * len(states))


def category(name, *categories):
    return Finding(
        name=name, kind="category", categories=categories, shares=[0.1] * len(categories)
    )


ENCODER = Encoder(
    Vocabulary(
        findings=[
            symptom("Weight loss", "present"),  # Row 1.
            symptom("Fièvre", "present", "absent"),
            symptom("rash", "absent"),
            Finding(name="dose", kind="number", knots=[0, 10, 30], unit="mg", shares=[0.3] * 3),
            category("code", "042", "250.80", "None"),
            category("ward", "1", "2"),
            category("smoker", "No", "Yes"),
        ],
        unused=["label"],
        list_columns={"complaints": "present"},
        aliases={"pyrexia": "Fièvre"},
    )
)


def encode(symptoms=(), absent=(), values=None):
    return ENCODER.encode({"symptoms": symptoms, "absent": absent, "values": values})


def tokens(**request):
    return [instance.token for instance in encode(**request).instances]


def refusal(**request):
    with pytest.raises(RefusalError) as caught:
        encode(**request)
    return caught.value


@pytest.mark.parametrize(
    "name", ["WEIGHT_LOSS", "Weight loss.", " weight \u00a0loss ", "ｗｅｉｇｈｔ loss"]
)
def test_a_name_matches_however_it_is_typed(name):
    assert tokens(symptoms=[name]) == [1]


def test_decomposed_accents_and_aliases_match():
    assert tokens(symptoms=["FIE\u0300VRE"]) == tokens(symptoms=["Pyrexia"]) == [2]


@pytest.mark.parametrize(
    ("answers", "token"), [(["yes", "Y", True, 1, 1.0, "1.0"], 2), (["no", "f", False, 0], 3)]
)
def test_a_symptom_sent_as_a_value(answers, token):
    assert [tokens(values={"fièvre": answer}) for answer in answers] == [[token]] * len(answers)


@pytest.mark.parametrize("value", [None, "", " ? ", "NA"])
def test_a_value_that_is_not_recorded_changes_nothing(value):
    assert encode(["weight loss"], [], {"dose": value}) == encode(["weight loss"])


@pytest.mark.parametrize(
    ("value", "token", "fraction"),
    [
        (15, 6, 0.25),
        ("15", 6, 0.25),
        ("15 MG", 6, 0.25),
        ("2,5", 5, 0.25),
        ("<5", 5, 0.5),
        (-4, 5, 0),
        (10, 6, 0),
        (30, 7, 0),
        (1e300, 7, 0),
    ],
)
def test_a_number_lies_between_its_knots(value, token, fraction):
    assert encode(values={"dose": value}).instances[0][:2] == (token, fraction)


@pytest.mark.parametrize("value", ["secret", "15 mL", "1,234", "1e999", "1 00", True, ["5"]])
def test_an_unreadable_number_is_refused_without_repeating_it(value):
    error = refusal(values={"dose": value})
    assert error.code == "unreadable_value"
    assert str(value) not in str(error)


def test_codes_are_text():
    assert tokens(values={"code": "042"}) == [8]
    assert tokens(values={"code": "none"}) == [10]
    for other in ("42", "0042", 42, 250.8):
        bag = encode(["weight loss"], values={"code": other})
        assert [entry["reason"] for entry in bag.unknown] == ["unknown_category"]


def test_whole_number_and_yes_no_categories_take_other_spellings():
    assert tokens(values={"ward": 2.0, "smoker": True}) == [12, 14]
    assert tokens(absent=["smoker"]) == [13]


def test_a_state_that_the_model_lacks():
    bag = encode(["fièvre", "rash"], ["weight loss"])
    assert [instance.token for instance in bag.instances] == [2]
    assert bag.unknown == [{"name": "rash", "reason": "unknown_state", "suggestions": []}]


def test_a_misspelling_gets_a_suggestion_and_no_score():
    error = refusal(symptoms=["wieght loss"])
    assert error.code == "no_known_findings"
    assert error.details["unknown"][0]["suggestions"] == ["Weight loss"]


@pytest.mark.parametrize(
    "request_",
    [
        {"symptoms": ["weight loss"], "absent": ["Weight_Loss"]},
        {"symptoms": ["pyrexia"], "values": {"fièvre": "no"}},
        {"values": {"dose": 5, "Dose": 6}},
        {"values": {"ward": 1, "WARD": "9"}},
    ],
)
def test_statements_that_disagree_are_refused(request_):
    assert refusal(**request_).code == "conflicting_findings"


def test_statements_that_agree_count_once():
    assert tokens(
        symptoms=["fièvre", "Fièvre"], values={"pyrexia": 1, "dose": 5, "DOSE": "5.0"}
    ) == [2, 5]


@pytest.mark.parametrize("cell", ["weight loss; fièvre", ["fièvre", "weight loss"]])
def test_a_list_column_may_come_in_a_whole_row(cell):
    bag = encode(values={"complaints": cell, "label": "yes"})
    assert [instance.token for instance in bag.instances] == [1, 2]
    assert [entry["reason"] for entry in bag.unknown] == ["not_used"]


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_any_finite_number_reads_back(value):
    assert text.number(text.normalise(str(value))) == value


@given(st.dictionaries(st.sampled_from(["dose", "code", "rash", "x"]), st.text()))
def test_any_text_gives_a_sorted_bag_or_a_refusal(values):
    try:
        found = tokens(symptoms=["weight loss"], values=values)
    except RefusalError as error:
        assert error.code == "unreadable_value"  # noqa: PT017
    else:
        assert found == sorted(set(found))
        assert found[-1] < ENCODER.vocabulary.size
