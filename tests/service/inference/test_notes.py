import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aminet.consultation.notes import Note
from aminet.errors import RefusalError
from aminet.findings.encoder import Encoder
from aminet.findings.vocabulary import Finding, Vocabulary
from aminet.model.store import load_model
from benchmarks.notes import negation, sections, sureness

SYMPTOMS = [
    *("Fever", "Cough", "Rash", "Sore throat", "Strep", "Nausea", "Vomiting", "Headache"),
    *("Chest pain", "Chest tightness", "Diabetes", "Loss of appetite", "No sweating"),
    *("Sudden weight loss", "Penicillin", "Shortness of breath", "咳嗽", "发热"),
]
NUMBERS = {
    "Temperature": ("°C", 35, 41),
    "Age": ("years", 0, 95),
    "Systolic pressure": ("mm[Hg]", 80, 200),
    "Diastolic pressure": ("mm[Hg]", 40, 120),
    "Heart rate": ("/min", 40, 160),
    "Creatinine": ("mg/dL", 0.4, 6),
    "Nodes": (None, 0, 20),
}
CATEGORIES = {
    "Sex": ["F", "M"],
    "Smoking": ["Never smoker", "Smoker"],
    "Flu": ["Negative", "Positive"],
}
ENCODER = Encoder(
    Vocabulary(
        findings=[
            *(Finding(name=n, kind="symptom", states=["present"], shares=[0]) for n in SYMPTOMS),
            *(
                Finding(name=name, kind="number", unit=unit, knots=knots, shares=[0, 0])
                for name, (unit, *knots) in NUMBERS.items()
            ),
            *(
                Finding(name=name, kind="category", categories=own, shares=[0, 0])
                for name, own in CATEGORIES.items()
            ),
        ]
    )
)


def reading(text):
    return Note(ENCODER.suggester.lexicon, text).reading()


def brief(offer):
    if offer["state"] == "value":
        return f"{offer['name']}={offer['value']}"
    return ("-" if offer["state"] == "absent" else "") + offer["name"]


def read(text):
    """Such as "Cough; -Fever?", where - is absent and ? is a guess."""
    mentions = reading(text)["mentions"]
    return "; ".join(brief(m["suggestions"][0]) + "?" * m.get("is_guess", 0) for m in mentions)


DENIALS = {
    "no cough, rash or fever": "-Cough; -Rash; -Fever",
    "No cough or rash, headache": "-Cough; -Rash; Headache?",
    "denies fever, cough, nausea and vomiting": "-Fever; -Cough; -Nausea; -Vomiting",
    "no fever, cough, rash": "-Fever; -Cough?; -Rash?",
    "cough, no fever, headache": "Cough; -Fever; Headache?",
    "no fever, cough for 3 days": "-Fever; Cough",
    "no fever, mild cough": "-Fever; Cough?",
    "no fever and has a cough": "-Fever; Cough",
    "no fever but coughing": "-Fever; Cough",
    "no fever. Cough": "-Fever; Cough",
    "no fever\ncough": "-Fever; Cough",
    "no fever with the cough": "-Fever?; Cough?",
    "no nausea/vomiting": "-Nausea; -Vomiting",
    "neither cough nor fever": "-Cough; -Fever",
    "doesn’t have a  fever": "-Fever",
    "no chest pain or tightness": "-Chest pain; -Chest tightness",
    "sore throat, strep negative": "Sore throat?; -Strep",
    "sore throat strep swab came back negative": "Sore throat?; -Strep?",
    "sore throat and strep -ve": "Sore throat?; -Strep",
    "nausea and vomiting have resolved": "-Nausea?; -Vomiting",
    "fever for 2 days, now gone": "-Fever",
    "fever has not resolved, cough": "Fever; Cough",
    "Fever: no Cough: yes Rash? No": "-Fever; Cough; -Rash",
    "+fever -cough": "Fever?; -Cough?",
    "- fever\n- cough": "Fever; Cough",
    "Denies:\n- fever\n- cough\nHeadache": "-Fever; -Cough; Headache?",
    "Denies fever, chills,\r\nnausea or\nvomiting": "-Fever; -Nausea; -Vomiting",
    "throat is not sore, afebrile": "-Sore throat; -Fever",
    "non-productive cough, denies N/V or CP": "Cough; -Nausea; -Vomiting; -Chest pain?",
    "no improvement in her cough": "Cough",
    "can't stop vomiting, not only nausea": "Vomiting?; Nausea",
    "never had a headache this bad": "Headache",
    "no appetite, no weight loss": "Loss of appetite; -Sudden weight loss?",
    "no appetite loss": "-Loss of appetite?",
    "no sweating, rash or fever": "No sweating; -Rash?; -Fever?",
    "咳嗽，无发热": "咳嗽; -发热",
    "no blood in the vomit": "Vomiting?",
    "no severe headache": "-Headache?",
    "no worsening of chest pain": "Chest pain",
    "unable to walk without shortness of breath": "Shortness of breath?",
    "does not deny chest pain": "Chest pain",
    "fever settled but came back last night": "Fever?",
    "no fever until today": "Fever?",
    "had a fever last week but not now": "-Fever?",
    "chest pain absent at rest": "-Chest pain?",
    "cough has gone on for weeks": "Cough?",
    "No fever. Later febrile.": "-Fever?; Fever?",
    "no head-\nache": "-Headache",
}
REPORTS = {
    "rash was not appreciated; fever is no longer apparent": "-Rash; -Fever",
    "the swab failed to identify strep": "-Strep",
    "I do not see any rash": "-Rash",
    "she was ruled out for strep": "-Strep",
    "strep ruled out for this patient": "-Strep?",
    "none of the tablets eased vomiting": "Vomiting?",
    "goal is to keep her chest pain free at night": "",
    "denies fever or the cough": "-Fever; -Cough",
    "not consistent with strep": "-Strep",
    "not consistent with her inhaler, cough daily": "Cough?",
    "this rules out strep": "-Strep",
    "evaluation for strep was negative": "-Strep?",
    "strep test is non-reactive": "-Strep",
    "strep was negative x2": "-Strep?",
    "nothing to suggest strep": "-Strep",
    "no rash is seen to suggest strep": "-Rash; -Strep",
    "no evidence on this swab of strep": "-Strep",
    "does not meet criteria for diabetes": "-Diabetes",
    "there does not appear to be a rash": "-Rash",
    "at no time did he have chest pain": "-Chest pain?",
    "chest pain free at discharge": "-Chest pain?",
    "fever, cough, and rash are denied": "-Fever?; -Cough?; -Rash",
    "no fever (37.0 C), cough or rash": "-Fever; Temperature=37; -Cough?; -Rash?",
    "no recurrence of her headache": "-Headache",
    "exam without gloves demonstrates a rash": "Rash?",
    "no fever, diffuse rash": "-Fever; Rash?",
    "no fever, diffuse rash or cough": "-Fever; -Rash?; -Cough",
    "no source of fever was found": "Fever",
    "cough stopped briefly": "Cough?",
    "not aware of her diabetes": "Diabetes?",
    "partial resolution of the rash; no resolution of her cough": "Rash; Cough",
    "strep cannot be completely ruled out": "",
    "could represent strep; presumed diabetes; risks include vomiting": "",
}
DENIALS |= REPORTS
FORMS = {
    "cough (+) fever (-) rash (-)": "Cough; -Fever; -Rash",
    "(+) cough (-) fever": "Cough; -Fever",
    "Fever Yes Cough No Headache Yes": "Fever; -Cough; Headache",
    "cough no fever no rash": "Cough; -Fever; -Rash",
    "fever ❌ cough ✅": "-Fever; Cough",
    "✅ cough ❌ fever": "Cough; -Fever",
    "☐ Fever ☑ Cough": "-Fever?; Cough?",
    "Fever ☐ Yes ☒ No\nCough: yes ☒ no ☐\nRash ☐ Yes ☐ No": "-Fever?; Cough",
    "Fever\r\nNo\r\nCough\r\nYes": "-Fever; Cough",
    "Fever | No | Cough | Yes": "-Fever?; Cough",
    "Fever: yes/no\nCough Y/N\nRash: n/a\nNausea: ____": "",
    "Positive: cough\nNegative: fever, rash": "Cough; -Fever; -Rash",
    "negative fever, negative rash": "-Fever; -Rash",
    "Fever: patient denies": "-Fever?",
    "GI: no nausea Resp: cough": "-Nausea?; Cough?",
    "headache 0/10, vomiting x0, chest pain 8/10": "-Headache; -Vomiting; Chest pain",
}
NOT_THE_PATIENT_S = {
    "Mother has diabetes. Cough.": "Cough",
    "her mother had a cough and she has diabetes": "",
    "his mother has diabetes and he has a cough": "Cough?",
    "FH of diabetes, presents with cough": "Cough",
    "cough; diabetes in her father": "Cough",
    "Family history:\ndiabetes\nheadache\n\nCough": "Cough",
    "no family history of diabetes": "",
    "mother reports fever, mother denies rash": "Fever; -Rash",
    "brought in by father with fever": "Fever",
    "possible strep, cough": "Cough?",
    "sore throat ?strep": "Sore throat",
    "cannot rule out strep": "",
    "strep not ruled out, cough": "Cough?",
    "Cough. Return if fever, rash or she is vomiting.": "Cough",
    "diabetes (mother)": "",
    "allergic to penicillin": "",
    "hay fever, cough syrup": "",
    "diabetes - father": "",
    "Dad has a cough. He has no fever.": "-Fever?",
    "his teacher had a cough": "Cough?",
    "DDx: strep, diabetes": "",
    "strep vs flu, cough": "Cough?",
    "diabetes screening; penicillin was offered; ondansetron prn nausea": "",
    "go to ED with any chest pain": "Chest pain?",
}
TRIAGE = {
    "headache, -ve cough, -ve SOB": "Headache; -Cough; -Shortness of breath",
    "cough\n-ve fever": "Cough; -Fever",
    "-ve fever": "-Fever",
    "Denies\n- cough\n- fever": "-Cough; -Fever",
    "Denies -\ncough\nfever": "Cough?; Fever?",
    "Cough: -  Fever: +": "-Cough; Fever",
    "BIB mum with fever and cough": "Fever; Cough",
    "Attended with wife, fever and cough": "Fever; Cough",
    "N+V -ve": "-Nausea?; -Vomiting",
    "cough, fever, headache -ve": "Cough?; Fever?; -Headache",
    "nil PMHx, headache, nausea": "Headache?; Nausea?",
    "Nausea. No cardiac hx, crushing chest pain.": "Nausea; Chest pain?",
    "PMH:\n- headaches\n\nCough": "Headache?; Cough",
    "hx of headaches, c/o nausea": "Headache?; Nausea",
    "takes tablets for nausea, vomiting": "Nausea?; Vomiting?",
    "fever blisters": "Fever?",
    "c/o severe chest pain since Monday, SOB": "Chest pain; Shortness of breath",
    "Extremities: no rash": "-Rash",
}
FORMS |= TRIAGE
VALUES = {
    "38.5 C": "Temperature=38.5",
    "T38,5": "Temperature=38.5",
    "temp was 101.3°F": "Temperature=38.5",
    "temp 101.3": "Temperature=38.5?",
    "fever of 39 degrees C": "Fever; Temperature=39",
    "no cough, temp 37": "-Cough; Temperature=37",
    "no temp above 38, temperature 3 days, temp 38-39, fever 3 times": "Fever?",
    "BP 180/95, HR 110 bpm": "Systolic pressure=180; Diastolic pressure=95; Heart rate=110",
    "pulse 88 in clinic on 12/10": "Heart rate=88",
    "creatinine 12 mg/L": "Creatinine=1.2",
    "creatinine 88 umol/L, creatinine 1,200": "",
    "58-year-old woman, father aged 80": "Age=58; Sex=F",
    "58M, 4 nodes": "Age=58; Sex=M; Nodes=4",
    "6 months old": "Age=0.5",
    "never smoker. Flu was negative": "Smoking=Never smoker; Flu=Negative",
    "not a smoker": "",
    "T38.5 HR 110": "Temperature=38.5; Heart rate=110",
    "obs HR 110 regular": "Heart rate=110",
    "fetal heart rate 140": "Heart rate=140?",
    "12 nodes examined": "Nodes=12?",
    "creatinine 1.3 (0.6-1.2)": "Creatinine=1.3",
    "3/15 nodes": "Nodes=3?",
    "temp 39 yesterday": "Temperature=39?",
    "HR 120 -> 90": "Heart rate=120?",
    "temp 39. Temp 37": "Temperature=39?; Temperature=37?",
    "creatinine 110": "Creatinine=110?",
    "creatinine up 0.3, pulse 2+, aim HR 80": "",
    "HR dropped to 45": "Heart rate=45",
    "diagnosed at age 35, has a 12 year old son, 16F Foley": "",
    "lives with his wife, aged 72": "Age=72?",
}
WORDINGS = {
    "PAIN IN THE CHEST, SOB": "Chest pain; Shortness of breath",
    "throwing up": "Vomiting",
    "vomitting, fewer visits": "Vomiting?",
    "knee pain chest tightness": "Chest tightness?",
}


@pytest.mark.parametrize(
    ("text", "right"), (DENIALS | FORMS | NOT_THE_PATIENT_S | VALUES | WORDINGS).items()
)
def test_a_note_is_read(text, right):
    assert read(text) == right


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\u2028"])
def test_any_line_ending_reads_the_same(ending):
    for text in (each for each in DENIALS | NOT_THE_PATIENT_S if "\n" in each):
        lines = text.splitlines()
        assert read(ending.join(lines)) == read("\n".join(lines)), text


@pytest.mark.parametrize(
    ("nearest", "offered"),
    [(["Cough", "Rash"], []), (["Rash", "Cough"], ["Rash"]), (["Temperature", "Rash"], ["Rash"])],
)
def test_a_guess_is_another_symptom_than_the_one_that_its_words_describe(nearest, offered):
    note = Note(ENCODER.suggester.lexicon, "barking cough")
    note.guess(note.guesses[0], lambda *_: nearest)
    guessed = (each for each in note.reading()["mentions"] if each.get("is_guess"))
    assert [offer["name"] for each in guessed for offer in each["suggestions"]] == offered


def test_what_is_left_of_a_value_is_not_guessed_from_its_name():
    guesses = Note(ENCODER.suggester.lexicon, "heart rate 95 later; coughing up blood").guesses
    assert [each.phrase for each in guesses] == ["later", "coughing up blood"]


def test_what_was_not_read_is_given_with_its_reason():
    unread = reading("🙂 Twisted ankle and cough for 3 days. No itch. Mum has asthma, may be flu")
    assert [(each["text"], each.get("reason")) for each in unread["unread"]] == [
        ("Twisted ankle", None),
        ("for 3 days", "time"),
        ("itch", "denied"),
        ("asthma", "relative"),
        ("flu", "relative"),
    ]


@pytest.mark.parametrize(
    "text", ["not responding", "no pulse", "not moving her arm", "cannot find words"]
)
def test_a_lack_that_is_a_complaint_stays_in_view_as_one(text):
    assert reading(text)["unread"] == [{"start": 0, "end": len(text), "text": text}]


def test_a_name_inside_another_is_not_offered_by_meaning():
    note = Note(ENCODER.suggester.lexicon, "diabetes insipidus")
    (guess,) = note.guesses
    note.guess(guess, lambda *_: ["Diabetes"])
    assert note.reading()["mentions"] == []


@pytest.mark.parametrize("text", [*DENIALS, *FORMS, *NOT_THE_PATIENT_S])
def test_the_search_never_contradicts_the_note(text):
    in_note = {s["name"]: s["state"] for m in reading(text)["mentions"] for s in m["suggestions"]}
    for offer in ENCODER.suggester(text):
        assert in_note.get(offer["name"], offer["state"]) == offer["state"]


PIECES = [
    *" ".join([*DENIALS, *FORMS, *NOT_THE_PATIENT_S, *VALUES]).split(" "),
    *"\n,.:İß🙂ﬁ\0",
    "\ud800",
]


@given(
    st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40), st.sampled_from(" \n,")
)
def test_any_text_gives_ordered_stretches_of_itself_and_findings_that_can_be_sent(pieces, space):
    found = reading(text := space.join(pieces))
    end = 0
    for each in sorted(found["mentions"] + found["unread"], key=lambda each: each["start"]):
        assert end <= each["start"] < each["end"]
        assert text[each["start"] : (end := each["end"])] == each["text"]
    for offer in (s for mention in found["mentions"] for s in mention["suggestions"]):
        value = "" if offer["value"] is None else str(offer["value"])
        assert ENCODER.read((offer["name"], offer["state"], value)).unknown is None


@pytest.mark.parametrize(
    ("written", "value"), [("38.5 C", 38.5), ("101.3 °F", 38.5), ("38,5", 38.5)]
)
def test_a_value_with_its_unit_is_scored(written, value):
    bag = ENCODER.encode({"values": {"temperature": written, "systolic pressure": "180 mmHg"}})
    assert [each.value for each in bag.instances] == [value, 180]
    with pytest.raises(RefusalError, match="takes a number in °C"):
        ENCODER.encode({"values": {"temperature": "38.5 kg"}})


def test_denials_in_real_reports_beat_negex(public_data):
    with (public_data / "text" / "negation.csv").open() as file:
        counts = negation(list(csv.DictReader(file)), is_told=True)
    right = counts[True, True]
    assert right / (right + counts[True, False]) > 0.923
    assert right / (right + counts[False, True]) > 0.952


@pytest.mark.parametrize(
    ("text", "guessed"),
    [
        ("Denies itch, earache or toothache. Mother has asthma.", []),
        ("denies itch, crushing jaw ache", ["crushing jaw ache"]),
        ("no itch, jaw ache", ["jaw ache"]),
        ("mother has asthma, jaw ache", ["jaw ache"]),
        ("allergic to nuts, collapsed", ["collapsed"]),
        ("jaw ache ECG pending", ["jaw ache ECG"]),
        ("nausea, ?MI", ["MI"]),
    ],
)
def test_a_reason_to_set_words_aside_is_sure_only_in_a_form_that_is_understood(text, guessed):
    unread = reading(text)["unread"]
    assert all("reason" in each for each in unread)
    assert [each["text"] for each in unread if each.get("is_guess")] == guessed


def test_what_is_set_aside_says_which_finding_it_would_be():
    (entry,) = reading("Mother has diabetes")["unread"]
    assert (entry["reason"], list(map(brief, entry["suggestions"]))) == ("relative", ["Diabetes"])


def test_hard_sentences_are_right_or_a_guess(public_data):
    lexicon = load_model("everyday-diagnoses").encoder.suggester.lexicon
    lines = (public_data.parent / "cases" / "notes.tsv").read_text().splitlines()
    for text, right in (line.split("\t") for line in lines):
        states = dict(each.split("=") for each in right.split(";"))
        for mention in Note(lexicon, text).reading()["mentions"]:
            name, state = (mention["suggestions"][0][key] for key in ("name", "state"))
            assert mention.get("is_guess") or states.get(name, state) == state, text


def test_sure_readings_of_real_notes_are_right_and_are_most_of_them(public_data):
    lexicon = load_model("everyday-diagnoses").encoder.suggester.lexicon
    counts = sureness(lexicon, sections(public_data / "text", is_tuning=True))
    assert counts["wrong"] <= 1
    assert counts["right"] > 0.7 * counts.total()
