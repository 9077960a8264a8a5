"""The compose file, for tests that run its programs without Docker."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def environment_of(service, **given):
    """As Compose fills it in. A variable that it requires, and that is not given, is a KeyError."""

    def filled(variable):
        name, kind, default = variable.groups()
        return given[name] if kind == "?" else given.get(name, default)

    return {
        name: re.sub(r"\$\{(\w+):([-?])(.*?)\}", filled, value)
        for name, value in SERVICES[service]["environment"].items()
    }
