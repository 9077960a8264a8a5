"""The compose file, for tests that run its programs without Docker."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def environment_of(service, **given):
    return {
        name: re.sub(r"\$\{(\w+):-(.*?)\}", lambda m: given.get(m[1], m[2]), value)
        for name, value in SERVICES[service]["environment"].items()
    }
