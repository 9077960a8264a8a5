import json

import pytest

from aminet.errors import ModelError
from aminet.model.store import ModelStore
from tests.support.cohorts import another_version


def test_later_versions_wait_for_promotion_and_roll_back_in_order(models):
    store = ModelStore(models)
    first = store.state("trial").active
    another_version(models, "v2")
    another_version(models, "v3")
    assert store.state("trial").active == first
    for version in ("v2", "v3", "v3"):
        store.promote("trial", version)
    assert [store.rollback("trial"), store.rollback("trial")] == ["v2", first]
    with pytest.raises(ModelError, match="was active before"):
        store.rollback("trial")


def test_a_version_is_never_overwritten(models):
    folder = another_version(models, "v2")
    before = (folder / "manifest.json").stat().st_mtime_ns
    with pytest.raises(OSError, match="not empty"):
        another_version(models, "v2")
    assert (folder / "manifest.json").stat().st_mtime_ns == before
    assert sorted(path.name for path in models.iterdir()) == ["diagnosis", "trial"]


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "model.onnx").write_bytes(b"half"), "checksum"),
        (lambda folder: (folder / "manifest.json").unlink(), "cannot read"),
        (lambda folder: edit_manifest(folder, lambda m: m.update(format=2)), "later release"),
        (lambda folder: edit_manifest(folder, lambda m: m.update(name="other")), "renamed"),
        (lambda f: edit_manifest(f, lambda m: m["calibration"].update(scale=9)), "no longer gives"),
    ],
)
def test_a_damaged_version_cannot_be_promoted(models, damage, cause):
    store = ModelStore(models)
    damage(another_version(models, "v2"))
    with pytest.raises(ModelError, match=cause):
        store.promote("trial", "v2")
    assert store.state("trial").active != "v2"


def test_demos_and_real_models_never_share_a_name(models):
    with pytest.raises(ModelError, match="is a real model"):
        ModelStore(models).check_name("trial", demo=True)


@pytest.mark.parametrize("name", ["..", "a/b", "", ".hidden", "trial\n"])
def test_a_name_cannot_leave_the_folder(models, name):
    with pytest.raises(ModelError, match="cannot name"):
        ModelStore(models).load(name)
