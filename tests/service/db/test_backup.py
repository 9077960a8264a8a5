import resource
import stat
import subprocess
import sys
import tracemalloc

import pytest

from service.db import backup, tables
from service.db.engine import migrated
from tests.support.cohorts import PATIENT
from tests.support.commands import run_module
from tests.support.server import eventually, query


def aminet(folder, url, *arguments):
    result = run_module("service", arguments, folder, {"AMINET_DATABASE_URL": url})
    return result.returncode, result.stdout + result.stderr


def contents(url):
    with migrated(url) as engine, engine.connect() as connection:
        return {
            name: set(connection.execute(table.select()))
            for name, table in tables.metadata.tables.items()
            if name != "monitoring"  # A running service renews it.
        }


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_backup_under_traffic_restores_whole_on_both_databases(
    serve, database_url, postgres, tmp_path
):
    server = serve(database_url=database_url)
    batch = {"patients": [PATIENT | {"patient_id": "Zoë"}] * 1000}
    results = server.post("/predict/batch", json=batch).json()["results"]
    path = f"/predictions/{results[0]['id']}"
    server.client.put(f"{path}/outcome", json={"outcome": True, "observed_at": "2026-01-05"})
    shown = server.get(path).json()
    with server.under_load(4, keyed=True) as responses:
        eventually(lambda: len(responses) > 20)
        answered = {response.json()["id"] for response in responses[:]}
        server.command("backup", "backups/monday.backup")
        during = len(responses)
        eventually(lambda: len(responses) > during + 20)
    assert {response.status_code for response in responses} == {200}
    assert [mode(file) for file in (tmp_path / "backups").iterdir()] == [0o600]

    live = contents(database_url)
    for url in (f"sqlite:///{tmp_path}/restored.db", postgres.new_database()):
        assert aminet(tmp_path, url, "restore", "backups/monday.backup")[0] == 0
        restored = contents(url)
        predictions = restored.pop("predictions")
        assert predictions < live["predictions"]
        assert {row.id for row in predictions} >= answered | {each["id"] for each in results}
        # The two tables are written in one transaction, so they agree at any one moment.
        keys = {row.key for row in restored.pop("idempotency_keys")}
        assert keys == {row.idempotency_key for row in predictions} - {None}
        assert restored == {name: live[name] for name in restored}
        second = serve(database_url=url)
        assert second.get(path).json() == shown
        assert second.client.put(f"{path}/outcome", json={"outcome": False}).status_code == 200
    assert mode(tmp_path / "restored.db") == 0o600


def test_a_restore_loses_nothing_unless_told_to(database_url, tmp_path):
    def run(*arguments):
        return aminet(tmp_path, database_url, *arguments)

    run("keys", "add", "ward", "--scope", "read")
    run("backup", "good")
    backed_up = contents(database_url)
    run("keys", "add", "registry", "--scope", "read")
    before, good = contents(database_url), (tmp_path / "good").read_bytes()
    assert "add --replace" in run("restore", "good")[1]
    for bad in (good[: len(good) // 2], b"", b"PGDMP" * 100):
        (tmp_path / "bad").write_bytes(bad)
        assert "is damaged" in run("restore", "bad", "--replace")[1]
    assert contents(database_url) == before != backed_up
    assert run("restore", "good", "--replace")[0] == 0
    assert contents(database_url) == backed_up


def test_a_backup_is_neither_of_nothing_nor_over_the_database(tmp_path):
    url = "sqlite:///aminet.db"
    assert "There is no database" in aminet(tmp_path, url, "backup", "copy")[1]
    aminet(tmp_path, url, "migrate")
    assert "the database itself" in aminet(tmp_path, url, "backup", "./aminet.db")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the size of a process's files")
def test_the_way_out_of_a_full_disk(spawn, serve, tmp_path):
    server = spawn()  # Only a process that has ended is sure to have let go of the files.
    server.post("/predict/batch", json={"patients": [PATIENT] * 300})
    server.close()
    size = sum(file.stat().st_size for file in tmp_path.glob("aminet.db*"))
    purge = ("purge", "--older-than-days", "0")
    refused = subprocess.run(
        [sys.executable, "-m", "service", *purge],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1)),
    )
    assert 'See "A full disk"' in refused.stderr

    (roomy := tmp_path / "roomy").mkdir()
    for file in list(tmp_path.glob("aminet.db*")):
        file.rename(roomy / file.name)
    moved = f"sqlite:///{roomy}/aminet.db"
    assert "deleted: 300." in aminet(tmp_path, moved, *purge)[1]
    assert aminet(tmp_path, moved, "backup", "aminet.db")[0] == 0
    assert (tmp_path / "aminet.db").stat().st_size < size / 2
    assert serve().predict().status_code == 200


def test_a_restore_is_refused_beside_a_running_service(serve, database_url):
    server = serve(database_url=database_url)
    server.command("backup", "empty")
    made = server.predict().json()["id"]
    assert "Stop the service" in server.command("restore", "empty", "--replace", check=False)
    later = server.predict().json()["id"]
    assert server.logged_ids() == {made, later}
    server.close()
    eventually(lambda: server.run(["restore", "empty", "--replace"]).returncode == 0)
    assert server.logged_ids() == set()


def test_long_predictions_are_copied_a_few_at_a_time(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(backup, "PAGE_CHARACTERS", 2**18)
    urls, file = [postgres.new_database() for _ in range(2)], tmp_path / "copy"
    with migrated(urls[0]):
        query(
            urls[0],
            "INSERT INTO predictions (id, created_at, as_of, model, version, origin, probability, "
            "request, response) SELECT n, now(), now(), '', '', '', 0, repeat('x', 100000), '' "
            "FROM generate_series(1, 200) n",
        )
    tracemalloc.start()
    try:
        assert backup.back_up(urls[0], file) == backup.restore(urls[1], file, replace=False) == 200
        assert tracemalloc.get_traced_memory()[1] < file.stat().st_size / 2
    finally:
        tracemalloc.stop()
    assert contents(urls[1]) == contents(urls[0])
