"""With no Docker engine: the file's rules, and its commands against the real programs."""

import re
from pathlib import Path, PurePosixPath

import pytest

from aminet.errors import AminetError
from service.db.engine import open_engine
from service.settings import Settings
from tests.support.commands import run_module
from tests.support.compose import SERVICES, environment_of
from tests.support.prometheus import scraping
from tests.support.server import eventually

ROOT = Path(__file__).parents[2]


def test_ports_are_on_loopback_and_the_database_has_none():
    ports = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert set(ports) == {"service", "prometheus", "grafana", "sign-in", "feed"}
    ports["feed"] = [
        port.replace("${AMINET_FEED_ADDRESS:-127.0.0.1}", "127.0.0.1") for port in ports["feed"]
    ]
    assert all(port.startswith("127.0.0.1:") for each in ports.values() for port in each)


@pytest.mark.parametrize("password", ["Tr0ub@dor", "a/b:c?d#e%40 f'g\\é"])
def test_any_password_reaches_the_database(postgres, tmp_path, password):
    database = environment_of("postgres", POSTGRES_PASSWORD=password)
    address = postgres.guarded_database(database["POSTGRES_PASSWORD"])

    def migrate(given):
        settings = environment_of("migrate", POSTGRES_PASSWORD=given)
        url = settings["AMINET_DATABASE_URL"].replace("postgres/aminet", address)
        return run_module("service", ["migrate"], tmp_path, settings | {"AMINET_DATABASE_URL": url})

    assert "up to date" in migrate(password).stdout
    assert "password authentication failed" in migrate("wrong").stderr


@pytest.mark.parametrize("name", ["postgres", "migrate", "service"])
def test_the_database_has_no_default_password(name):
    with pytest.raises(KeyError, match="POSTGRES_PASSWORD"):
        environment_of(name)


def test_each_container_gets_only_its_own_secrets():
    holders = {
        "POSTGRES_PASSWORD": {"postgres", "migrate", "service", "feed", "run-feed"},
        "AMINET_RUN_KEY": {"run", "run-feed"},
        "SIGN_IN_CLIENT_SECRET": {"sign-in"},
        "SIGN_IN_COOKIE_SECRET": {"sign-in"},
    }
    assert [name for name, service in SERVICES.items() if "env_file" in service] == []
    for secret, names in holders.items():
        assert {name for name, service in SERVICES.items() if secret in str(service)} == names


def test_every_setting_reaches_the_service():
    names = {f"AMINET_{name.upper()}" for name in Settings.model_fields}
    given = environment_of("service", POSTGRES_PASSWORD="x", **dict.fromkeys(names, "given"))
    fixed = {"AMINET_DATABASE_URL", "AMINET_ALLOW_NO_KEY"}
    assert {name for name, value in given.items() if value == "given"} == names - fixed


def test_an_unescaped_password_in_a_url_is_explained_and_not_shown():
    with pytest.raises(AminetError, match="PGPASSWORD") as refusal:
        open_engine("postgresql://aminet:Tr0ub@dor@127.0.0.1/aminet")
    assert "dor@" not in str(refusal.value)


def test_grafana_fetches_and_reports_nothing():
    settings = environment_of("grafana")
    off = ("REPORTING_ENABLED", "CHECK_FOR_UPDATES", "CHECK_FOR_PLUGIN_UPDATES")
    assert {settings[f"GF_ANALYTICS_{name}"] for name in off} == {"false"}
    disabled = ("PREINSTALL", "PUBLIC_KEY_RETRIEVAL")
    assert {settings[f"GF_PLUGINS_{name}_DISABLED"] for name in disabled} == {"true"}


def test_the_documented_cds_clients_file_is_in_a_mounted_folder():
    manual = (ROOT / "docs/operations.md").read_text()
    path = PurePosixPath(re.search(r"AMINET_CDS_CLIENTS=([\w/.]+)", manual)[1])
    assert f"./deploy/cds:{path.parent}:ro" in SERVICES["service"]["volumes"]


def test_its_settings_and_scrape_config_work(serve, postgres, tmp_path, models):
    models.rename(tmp_path / "unused")
    environment = environment_of("service", POSTGRES_PASSWORD="x") | {
        "AMINET_DATABASE_URL": postgres.new_database()
    }
    server = serve(models_dir=None, default_model=None, environment=environment)
    assert "up to date" in server.command(*SERVICES["migrate"]["command"][1:])
    # Docker's port forwarding makes every caller look remote.
    remote = {"X-Forwarded-For": "192.0.2.1"}
    assert server.predict(remote, model="diabetes").status_code == 200

    with scraping(server, tmp_path) as ask:
        assert eventually(lambda: ask('aminet_predictions_total{model="diabetes"}')) == [1]


def test_every_mounted_file_exists():
    mounts = [m.split(":")[0] for service in SERVICES.values() for m in service.get("volumes", [])]
    mounted = {ROOT / path for path in mounts if path.startswith("./")}
    assert mounted == {
        *(ROOT / "deploy" / name for name in ("ca", "feed.toml")),
        *ROOT.glob("deploy/*.yml"),
        *ROOT.glob("deploy/grafana/*"),
        ROOT / "deploy/cds",
        ROOT / "deploy/oauth2-proxy.cfg",
    }
