import json
from datetime import UTC, datetime

import pytest

from aminet.model.store import ModelStore, operator, went_live_at
from tests.service.inference.test_store import edit_manifest
from tests.support.cohorts import another_version
from tests.support.commands import run_module


@pytest.fixture
def aminet(models, tmp_path):
    settings = {"AMINET_MODELS_DIR": str(models)}
    return lambda *arguments: run_module("service", arguments, tmp_path, settings)


def test_the_audit_says_who_changed_which_version_and_when(aminet, models):
    start, first = datetime.now(UTC), ModelStore(models).state("trial").active
    another_version(models, "v2")
    for change in ("shadow trial v2", "shadow trial --stop", "promote trial v2", "rollback trial"):
        assert aminet("models", *change.split()).returncode == 0
    assert aminet("models", "promote", "trial", "missing").returncode == 1
    aminet("purge", "--older-than-days", "1")
    another_version(models, "v3", promote=True)
    trail = [json.loads(line) for line in aminet("audit").stdout.splitlines()]
    assert [(e["action"], e.get("version"), e.get("replaced")) for e in trail] == [
        ("shadow", "v2", None),
        ("shadow", None, "v2"),
        ("promote", "v2", first),
        ("rollback", first, "v2"),
        ("purge", None, None),
        ("promote", "v3", first),
    ]
    assert {entry["caller"] for entry in trail} == {operator()}
    assert all(start <= datetime.fromisoformat(e["at"]) <= datetime.now(UTC) for e in trail)
    assert aminet("audit", "--since", "2999-01-01").stdout == ""
    assert aminet("audit", "--patient-id", "A").stdout == ""


def test_a_reason_goes_into_the_audit_trail_and_the_end_of_a_trial_is_the_go_live(aminet, models):
    another_version(models, "v2")
    changes = ("promote trial v2", "rollback trial", "silence trial", "silence trial --stop")
    for change in changes:
        assert went_live_at(models / "trial") is None
        assert aminet("models", *change.split(), "--reason", f"Minute: {change}").returncode == 0
    trail = [json.loads(line) for line in aminet("audit").stdout.splitlines()]
    assert [entry["reason"] for entry in trail] == [f"Minute: {change}" for change in changes]
    assert went_live_at(models / "trial") == datetime.fromisoformat(trail[-1]["at"])


def test_a_rollback_needs_no_database(models, tmp_path):
    another_version(models, "v2", promote=True)
    settings = {"AMINET_DATABASE_URL": f"sqlite:///{tmp_path}/gone/aminet.db"}
    assert (
        run_module("service", ["models", "rollback", "trial"], tmp_path, settings).returncode == 0
    )


def listed(aminet, version):
    return next(line for line in aminet("models", "list").stdout.splitlines() if version in line)


def test_a_version_with_no_measurements_is_promoted_with_a_warning(aminet, models):
    edit_manifest(another_version(models, "blind"), lambda m: m.update(performance={}))
    edit_manifest(another_version(models, "known"), lambda m: m.update(performance={"auc": 0.8}))
    assert "not measured" in listed(aminet, "blind")
    assert "has no measurements" in aminet("models", "promote", "trial", "blind").stderr
    assert aminet("models", "promote", "trial", "known").stderr == ""
    assert "has no measurements" in aminet("models", "rollback", "trial").stderr


def test_a_damaged_version_is_listed_as_faulty(aminet, models):
    (another_version(models, "halved", promote=True) / "model.onnx").write_bytes(b"half")
    line = listed(aminet, "halved")
    assert all(words in line for words in ("faulty", "checksum", "It is the active version."))


@pytest.mark.parametrize("damage", [b"", b"{", None])
@pytest.mark.parametrize("is_silent", [True, False])
def test_mending_a_damaged_state_neither_ends_nor_starts_a_silent_trial(models, damage, is_silent):
    store, path = ModelStore(models), models / "trial" / "state.json"
    version = store.state("trial").active
    store.silence("trial")
    store.silence("trial", stop=not is_silent)
    path.unlink() if damage is None else path.write_bytes(damage)
    store.promote("trial", version)
    assert store.state("trial").silent == is_silent
