"""Aliases, given at training or added as a new version."""

import pytest

from aminet.errors import AminetError
from aminet.model.store import load_model
from service.ehr.mapping import read_mapping, remapped
from tests.support import cohorts
from tests.support.server import eventually

ALIASES = '[aliases]\n"Can\'t sleep" = "insomnia"\n"失眠" = "Insomnia"\ngender = "sex"\n'


def test_aliases_added_later_are_a_new_version_with_the_same_answers(serve, tmp_path):
    server = serve()
    before = server.predict().json()
    (tmp_path / "more.toml").write_text(ALIASES, "utf-8-sig", newline="\r\n")
    server.command("models", "aliases", "trial", "more.toml", "--promote")
    eventually(lambda: server.predict().json()["version"] != before["version"])
    synonyms = {
        "symptoms": ["missed doses", "can't sleep", "失眠", "cough"],
        "values": {"age": 58, "gender": "male", "admissions": 2},
    }
    after = server.predict(**synonyms).json()
    assert (after["findings"], after["unknown"]) == (before["findings"], [])
    assert len(server.predict(**synonyms, version=before["version"]).json()["unknown"]) == 3
    assert server.predict(absent=["失眠"]).json()["code"] == "conflicting_findings"
    known = server.get("/models/trial/vocabulary").json()["findings"]
    assert {each["name"]: each.get("aliases") for each in known}["sex"] == ["gender"]
    assert "already" in server.command("models", "aliases", "trial", "more.toml", check=False)


def test_aliases_given_at_training_are_served(workshop, tmp_path):
    aliases = {"can't sleep": "insomnia"}
    cohorts.train(workshop / "trial.csv", tmp_path, name="a", id="patient", aliases=aliases)
    model = load_model("a", models_dir=tmp_path)
    assert model.predict(symptoms=["Can't sleep"]) == model.predict(symptoms=["insomnia"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[aliases]\nx = "insomnea"', "Did you mean 'insomnia'"),
        ('[aliases]\ncough = "insomnia"', "a finding of its own"),
        ('[aliases]\nx = "cough"\nX = "insomnia"', "two findings"),
        ('[aliases]\nx = "y"\ny = "cough"', "an alias itself"),
        ('[aliases]\nG47.0 = "insomnia"', "with the quotes"),
        ('[aliases]\nurn:a|1 = "insomnia"', "in quotes"),
        ('x = "insomnia"', r"only the tables \[aliases\]"),
        ('[units]\ncough = "mg"', "not a number"),
        ('[units]\nage = ""', "is empty"),
        ("", "gives nothing"),
        ('[fhir]\nconditions = ["refuted"]', "fhir.conditions"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(trial, tmp_path, text, cause):
    (path := tmp_path / "more.toml").write_text(text)
    with pytest.raises(AminetError, match=cause):
        remapped(trial.manifest, read_mapping(path))
