import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from aminet.study.labels import Observed
from aminet.time import instant
from service.db import backup
from tests.release.test_release import RELEASES, restore
from tests.service.worklist.conftest import MODEL, Ward, asked, at, stay
from tests.support.server import query
from tests.support.times import utc, weigh

OF_PATIENTS = ("reviews", "run_predictions", "run_stays", "run_unscored")


def test_two_replicas_log_a_prediction_once_and_it_reads_back_whole(each_ward, serve):
    ward = each_ward
    other = Ward(serve(default_model=None, database_url=ward.server.database_url))
    patients = [asked(f"P{n}", 1, encounter_id="stay" if n % 2 else None) for n in range(20)]
    patients.append(patients[0])
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda each: each.send(*patients), (ward, other))
    again = ward.send(*patients, headers={"Idempotency-Key": "1"})
    assert [{"id": each["id"]} for each in first] == again
    first = [one | other for one, other in zip(first, second, strict=True)]
    assert len(ward.server.logged_ids()) == 20
    assert sum(w.server.metric("aminet_predictions_total") for w in (ward, other)) == 20

    logged = ward.server.get(f"/predictions/{first[1]['id']}").json()
    assert first[1].items() <= logged.items()
    assert (logged["request"], logged["origin"]) == (patients[1], "run")
    ward.server.command("reproduce", logged["id"])
    (size,) = query(ward.server.database_url, "SELECT max(length(response)) FROM predictions")[0]
    assert size < len(json.dumps(first[1])) * 0.7
    assert ward.send(asked(None, 1))[0]["code"] == "invalid_request"


def test_outcomes_are_moments_and_pages_show_them_as_they_were_sent(each_ward):
    ward = each_ward
    made = ward.send(*(asked(name, 12) for name in "ABCD"), asked("E", 12, origin=None))
    ward.send(asked("F", 11))
    event, left, well, withdrawn, other = (each["id"] for each in made)
    sent = [
        {"id": event, "outcome": True, "observed_at": at(24)},
        {"id": left, "outcome": False, "observed_at": at(15)},
        {"id": well, "outcome": False, "observed_at": at(24)},
        {"id": withdrawn, "outcome": None, "observed_at": None},
    ]
    answer = ward.report({"id": withdrawn, "outcome": True}, *sent, {"id": other, "outcome": True})
    assert answer == {"recorded": 5, "refused": [{"id": other, "code": "prediction_not_found"}]}

    found, paging = [], {"since": at(12), "limit": 3}
    while paging.get("after", "") is not None:
        page = ward.server.get(f"/models/{MODEL}/runs/predictions", params=paging).json()
        found, paging["after"] = found + page["predictions"], page["next"]
    assert [{key: each[key] for key in sent[0]} for each in found] == sent
    assert [each["competing"] for each in found] == [False, True, False, False]
    assert set(ward.listed(16)) == set("ACDEF")


@pytest.mark.parametrize(
    ("outcome", "as_of", "counts_as"),
    [(True, 12, "event"), (False, 12, "no_event"), (True, 24, "nothing"), (True, 30, "nothing")],
)
def test_a_moment_at_midnight_is_weighed_exactly(outcome, as_of, counts_as):
    observed = Observed(outcome, instant(utc(at(24))))
    assert weigh(observed, utc(at(as_of)), 0.5).counts_as == counts_as


def test_what_is_erased_or_purged_stays_away_and_a_backup_keeps_the_rest(
    each_ward, serve, tmp_path
):
    ward, server = each_ward, each_ward.server
    for made in ward.send(asked("gone", 1), asked("kept", 1)):
        ward.review(made["id"], status="seen", note="A note.")
    unscored = [{"patient_id": each, "reason": "No findings."} for each in ("gone", "kept")]
    ward.end_cycle(1, stay("gone"), stay("kept"), unscored=unscored)

    def named():
        return [query(server.database_url, f"SELECT patient_id FROM {t}") for t in OF_PATIENTS]

    server.command("erase", "kept", "--dry-run")
    server.command("erase", "gone")
    assert named() == [[("kept",)]] * 4
    ward.end_cycle(2, stay("gone"), stay("kept"), unscored=unscored)
    assert named() == [[("kept",)]] * 4

    server.command("backup", "copy.backup")
    url = f"sqlite:///{tmp_path}/restored.db"
    backup.restore(url, tmp_path / "copy.backup", replace=False)
    restored = Ward(serve(default_model=None, database_url=url))
    assert restored.worklist(2) == ward.worklist(2)
    for each in (ward, restored):
        answers = each.send(asked("gone", 1), asked("Patient/gone ", 2), asked("kept", 1))
        assert [a.get("code") or a["id"] for a in answers] == ["erased", "erased", made["id"]]

    server.command("purge", "--older-than-days", "0")
    assert named() == [[]] * 4
    server.command("purge", "--older-than-days", "100")
    assert ward.send(asked("kept", 1))[0]["code"] == "purged"


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_releases_backup_restores(release, database_url, tmp_path):
    file = tmp_path / "old.backup"
    rows = restore(release, f"sqlite:///{file}")["rows"]
    written = file.read_bytes()
    assert backup.restore(database_url, file, replace=False) == rows["predictions"]
    assert {t: query(database_url, f"SELECT count(*) FROM {t}")[0][0] for t in rows} == rows
    assert file.read_bytes() == written
