"""The reference in --help, the settings and the OpenAPI document."""

import argparse
import re
from pathlib import Path
from typing import get_args

import pytest
import typer

from aminet.errors import Code
from aminet.model.checks import WARNING_CODES
from aminet.reference import described
from service.api.reference import GLOSSARY, fields_in
from service.app import create_app
from service.cli import app
from service.settings import Settings
from tests.support import cohorts
from training.cli.topics import TOPICS
from training.options import FitOptions

COMMANDS = ("fit", "score", "evaluate", "compare", "replay", "run", "synthetic")


@pytest.fixture(scope="module")
def document():
    return create_app(Settings()).app.openapi()


def commands_of(group):
    for command in group.commands.values():
        yield from commands_of(command) if hasattr(command, "commands") else [command]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_of_training_is_described(name, monkeypatch, tmp_path):
    actions = []

    def note(parser):
        actions.extend(parser._actions)
        return ""

    monkeypatch.setattr(argparse.ArgumentParser, "format_help", note)
    assert cohorts.run(name, "--help", cwd=tmp_path).returncode == 0
    assert len(actions) > 5
    assert [action.dest for action in actions if not action.help] == []


def test_every_flag_of_aminet_is_described():
    commands = list(commands_of(typer.main.get_command(app)))
    assert len(commands) > 20
    bare = [(c.name, p.name) for c in commands for p in c.params if not (p.help or p.hidden)]
    assert bare == []


@pytest.mark.parametrize(
    ("options", "one"), [(Settings, "rate_limit"), (FitOptions, 'events."NAME".show.bed')]
)
def test_every_setting_and_config_key_is_described(options, one):
    texts = dict(described(options))
    assert one in texts
    assert [key for key, text in texts.items() if not text] == []


def test_every_field_of_the_api_is_described(document):
    fields = fields_in(document)
    assert [name for name, field in fields if not field.get("description")] == []
    used = {name for name, field in fields if field["description"] == GLOSSARY.get(name)}
    assert used == set(GLOSSARY)


def test_every_group_of_routes_and_every_code_is_explained(document):
    rules = document["info"]["description"]
    routes = [route for path in document["paths"].values() for route in path.values()]
    groups = {tag for route in routes for tag in route["tags"]}
    assert groups <= set(re.findall("Rules: (.*)</summary>", rules))
    assert [code for code in (*get_args(Code), *WARNING_CODES) if f"`{code}`" not in rules] == []


@pytest.mark.parametrize("name", ["config", *TOPICS])
def test_a_topic_is_printed_in_place_of_the_flags(name, tmp_path):
    result = cohorts.run("fit", "--help", name, cwd=tmp_path)
    assert result.returncode == 0
    assert len(result.stdout.split()) > 100
    assert "usage:" not in result.stdout


def test_the_guides_name_only_topics_that_exist():
    guides = "".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/*.md"))
    assert {"tables"} < set(re.findall(r"--help ([a-z-]+)", guides)) <= {"config", *TOPICS}
