"""With no Grafana: the files' shape, and their queries against a real Prometheus."""

import json
import math
import re
from itertools import product

import pytest
import yaml

from tests.support import cohorts, feed
from tests.support.prometheus import DEPLOY, scraping
from tests.support.server import eventually
from tests.support.traffic import send, send_with_outcomes

GRAFANA = DEPLOY / "grafana"
BOARDS = [json.loads(path.read_text()) for path in sorted(GRAFANA.glob("dashboards/*.json"))]


@pytest.mark.parametrize("board", BOARDS, ids=lambda board: board["uid"])
def test_panels_use_the_provisioned_source_and_do_not_overlap(board):
    (source,) = yaml.safe_load((GRAFANA / "datasources.yml").read_text())["datasources"]
    cells = []
    for panel in board["panels"]:
        assert panel["datasource"] == {"type": source["type"], "uid": source["uid"]}
        assert panel["type"] in ("stat", "timeseries")
        assert panel["description"]
        assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"])
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        cells += product(range(x, x + w), range(y, y + h))
    assert len(set(cells)) == len(cells)
    assert max(x for x, _ in cells) == 23
    assert len({panel["id"] for panel in board["panels"]}) == len(board["panels"])


def test_every_query_has_data_under_traffic(spawn, workshop, models, tmp_path):
    cohorts.another_version(models, "candidate")
    cohorts.train(workshop / "trial.csv", models, name="trial", folds=2, steps=30, promote=True)
    server = spawn("--workers", "2", monitoring_seconds=0.5)
    server.command("models", "shadow", "trial", "candidate")
    send_with_outcomes(server, cohorts.trial(400, seed=5))
    cycle = {"as_of": "2026-01-01T08:00:00Z", "problem": None, "stays": [], "unscored": []}
    server.post("/models/trial/runs", json=cycle).raise_for_status()
    feed.load(server.database_url, [feed.adt("A01", 0)], is_live=True)
    queries = [t["expr"] for board in BOARDS for p in board["panels"] for t in p["targets"]]
    for name, value in {"$model": "trial", "$__rate_interval": "1m", "$__range": "1h"}.items():
        queries = [query.replace(name, value) for query in queries]

    def have_data():
        send(server, cohorts.trial(20, seed=6))
        server.predict(symptoms=["no such thing"], values={"age": 200})
        server.predict(symptoms="refused")
        queries[:] = [query for query in queries if not any(map(math.isfinite, ask(query)))]
        return not queries

    with scraping(server, tmp_path) as ask:
        try:
            eventually(have_data, seconds=60)
        finally:
            assert queries == []
        for metric in set(re.findall(r"aminet_\w+", (DEPLOY / "alerts.yml").read_text())):
            assert ask(metric), f"an alert reads {metric}, which the service does not give"
