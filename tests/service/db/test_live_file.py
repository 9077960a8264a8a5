import shutil

import pytest

from tests.support.server import eventually, query


def ids_in(path):
    return {row.id for row in query(f"sqlite:///{path}", "SELECT id FROM predictions")}


def answered(responses):
    assert {response.status_code for response in responses} == {200, 503}
    return {response.json()["id"] for response in responses if response.is_success}


def test_a_file_that_is_moved_loses_nothing_and_may_come_back_until_it_is_replaced(spawn, tmp_path):
    server, live, away = spawn(), tmp_path / "aminet.db", tmp_path / "away.db"
    server.command("backup", "empty")
    with server.under_load(3) as responses:
        eventually(lambda: len(responses) > 10)
        live.rename(away)
        assert server.predict().status_code == server.get("/predictions").status_code == 503
        eventually(lambda: not server.ready and (tmp_path / "aminet.db-wal").stat().st_size == 0)
    assert "Put the database back" in server.command("audit", check=False)
    assert not live.exists()
    assert answered(responses) <= ids_in(shutil.copy(away, tmp_path / "copy.db"))

    away.rename(live)
    eventually(lambda: server.ready)
    responses.append(server.predict().raise_for_status())
    assert answered(responses) <= server.logged_ids()

    (tmp_path / "empty").replace(live)
    assert server.predict().status_code == 503
    server.close()
    (rescued,) = tmp_path.glob("rescued-*")
    assert answered(responses) <= ids_in(rescued)
    assert server.logged_ids() == set()
    assert "DatabaseFileMovedError" in server.log


def test_a_backup_that_is_copied_over_the_file_stops_the_answers(serve, tmp_path):
    server = serve()
    server.command("backup", "empty")
    server.predict().raise_for_status()
    shutil.copyfile(tmp_path / "empty", tmp_path / "aminet.db")
    assert server.predict().status_code == 503


@pytest.mark.parametrize(("deleted", "left"), [("db*", "rescued-*"), ("db-wal", "aminet.db")])
def test_deleted_files_lose_nothing(serve, tmp_path, deleted, left):
    server = serve()
    responses = [server.predict()]
    for file in list(tmp_path.glob(f"aminet.{deleted}")):
        file.unlink()
    responses.append(server.predict())
    server.close()
    (file,) = tmp_path.glob(left)
    assert answered(responses) <= ids_in(file)
