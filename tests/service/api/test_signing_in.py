import asyncio
import json
import time
import warnings

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from aminet.errors import AminetError
from service.auth.people import Issuer as FollowedIssuer
from service.settings import Settings, load_settings
from tests.support.issuer import DISCOVERY, Issuer, jwk, new_key
from tests.support.server import eventually


@pytest.fixture
def issuer():
    with Issuer() as running:
        yield running


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr("service.auth.people.REFRESH_SECONDS", 0.1)
    monkeypatch.setattr("service.auth.people.RETRY_SECONDS", 0.1)


def test_groups_give_scopes_and_the_records_name_the_person(serve, issuer, database_url):
    server = serve(database_url=database_url, **issuer.settings)
    nurse = issuer.token()
    auditor = issuer.token(sub="u-2", preferred_username=None, groups="Quality team")
    assert server.predict().status_code == 401
    assert server.predict(auditor).status_code == 403
    made = server.predict(nurse, patient_id="A-1").json()["id"]
    assert "You have `predict`, `worklist`" in server.get("/predictions", headers=nurse).text
    assert server.get(f"/predictions/{made}", headers=auditor).json()["caller"] == "nurse-1"
    review = server.client.put(
        f"/predictions/{made}/review", json={"status": "seen"}, headers=nurse
    )
    assert review.json()["by"] == "nurse-1"
    trail = map(json.loads, server.command("audit", "--patient-id", "A-1").splitlines())
    assert ("u-2", "read") in [(entry["caller"], entry["action"]) for entry in trail]

    visitor = issuer.token(groups=["Nurses", 7])
    assert server.get("/me", headers=visitor).json()["scopes"] == []
    assert server.get("/models", headers=visitor).status_code == 403

    # Names that the log's column cannot hold stay apart.
    odd = [issuer.token(preferred_username=n) for n in ("x" * 99, "x" * 98, "a\0", "a\ud800", "a")]
    made = [server.predict(each).json()["id"] for each in odd]
    logged = [server.get(f"/predictions/{id}", headers=auditor).json()["caller"] for id in made]
    assert len(set(logged)) == len(odd)


def test_a_person_gains_nothing_from_a_key_of_the_same_name(serve, issuer):
    server = serve(**issuer.settings)
    key = server.key("nurse-1", "predict", "read")
    once = {"Idempotency-Key": "1"}
    namesake, renamed = issuer.token(sub="u-2"), issuer.token(preferred_username="married")
    ids = [server.predict(h | once).json()["id"] for h in (key, namesake, issuer.token(), renamed)]
    assert len(set(ids)) == 3
    assert ids[2] == ids[3]
    server.command("models", "silence", "trial")
    worklist = "/models/trial/worklist"
    eventually(lambda: server.get(worklist, headers=issuer.token()).status_code == 403)
    assert server.get(worklist, headers=key).status_code == 200


def test_each_person_has_a_rate_limit_of_their_own(serve, issuer):
    server, token = serve(**issuer.settings, rate_limit=1), issuer.token()
    eventually(lambda: server.get("/me", headers=token).status_code == 429)
    assert server.get("/me", headers=issuer.token(sub="u-2")).status_code == 200


def test_what_is_refused_and_why(serve, issuer):
    issuer.keys["weak"] = rsa.generate_private_key(65537, 1024)
    stranger = new_key()
    issuer.other_jwks = [jwk(stranger, "for encryption") | {"use": "enc"}]
    server = serve(**issuer.settings)
    with warnings.catch_warnings(action="ignore"):
        weak = issuer.token("weak", alg="RS256")
    offered = {"jku": f"{issuer.url}/offered", "jwk": jwk(stranger, "first")}
    refused = [
        ("iss must be", issuer.token(iss=f"{issuer.url}/other")),
        ("iss must be", issuer.token(iss=f"{issuer.url}/")),
        ("iss must be", issuer.token(iss=None)),
        ("aud must be", issuer.token(aud="another")),
        ("lacks aud", issuer.token(aud=None)),
        ("lacks exp", issuer.token(exp=None)),
        ("lacks sub", issuer.token(sub=None)),
        ("expired", issuer.token(exp=time.time() - 1)),
        ("expired", issuer.token(exp=1)),
        ("times", issuer.token(nbf=time.time() + 600)),
        ("times", issuer.token(exp=1e300)),
        ("signature", issuer.token(key=stranger, header=offered)),
        ("signature", weak),
        ("signature", issuer.token("for encryption", stranger)),
        ("alg is not allowed", issuer.token(alg="none")),
        ("alg is not allowed", issuer.token(alg="HS256", key="s" * 32)),
        ("well-formed", {"Authorization": "Bearer a.b.c"}),
    ]
    for why, headers in refused:
        answer = server.predict(headers)
        assert (answer.status_code, why in answer.text) == (401, True), (why, answer.text)
    assert server.logged_ids() == set()
    assert set(issuer.asked) == {DISCOVERY, "/keys"}
    assert server.predict(issuer.token(aud=["another", "aminet"])).status_code == 200


def test_a_token_that_was_accepted_still_expires(serve, issuer):
    server = serve(**issuer.settings)
    brief = issuer.token(exp=time.time() + 1.5)
    assert server.get("/me", headers=brief).status_code == 200
    eventually(lambda: server.get("/me", headers=brief).json().get("reason") == "expired")


def test_a_new_key_is_fetched_at_once_and_strangers_cause_few_fetches(serve, issuer):
    server = serve(**issuer.settings)
    assert server.predict(issuer.token()).status_code == 200
    issuer.keys["second"] = rsa.generate_private_key(65537, 2048)
    assert server.predict(issuer.token("second", alg="RS256")).status_code == 200
    issuer.keys[None] = new_key()  # Again at once, and to a key that is listed with no kid.
    assert server.predict(issuer.token("third", issuer.keys[None])).status_code == 200
    start, before = time.monotonic(), issuer.asked.count("/keys")
    for kid in map(str, range(50)):
        assert server.predict(issuer.token(kid, new_key())).status_code == 401
    assert issuer.asked.count("/keys") - before <= 1 + (time.monotonic() - start) / 5


@pytest.mark.usefixtures("hurried")
def test_it_outlasts_an_outage_and_drops_a_withdrawn_key(serve, issuer):
    issuer.status = 503
    server, old = serve(**issuer.settings), issuer.token()
    assert server.predict(old).json()["code"] == "issuer_unavailable"
    assert server.predict(server.key("system", "predict")).status_code == 200
    issuer.status = 200
    eventually(lambda: server.predict(old).status_code == 200)

    issuer.status, asked = 500, len(issuer.asked)
    eventually(lambda: len(issuer.asked) > asked + 1)
    assert server.metric("aminet_issuer_up") == 0
    assert server.predict(issuer.token(sub="not seen before")).status_code == 200
    assert "cannot be fetched" in server.predict(issuer.token("new", new_key())).text

    issuer.status, issuer.keys = 200, {"first": new_key()}
    eventually(lambda: server.predict(old).status_code == 401)
    assert server.predict(issuer.token()).status_code == 200
    eventually(lambda: server.metric("aminet_issuer_up") == 1)

    last, issuer.keys = issuer.token(), {}
    eventually(lambda: server.predict(last).status_code == 503)


def test_an_issuer_that_hangs_holds_up_neither_the_start_nor_keys(serve, issuer, monkeypatch):
    monkeypatch.setattr("service.auth.people.TIMEOUT_SECONDS", 3600)
    issuer.answering.clear()
    server = serve(**issuer.settings)
    assert server.predict(server.key("system", "predict")).status_code == 200
    issuer.answering.set()
    assert server.predict(issuer.token()).status_code == 200


def test_a_token_waits_for_one_failed_fetch_at_most(issuer):
    issuer.status = 503
    followed = FollowedIssuer(Settings(**issuer.settings))

    async def together():
        await asyncio.gather(followed.refresh(), followed.refresh_for_miss())

    asyncio.run(together())
    assert issuer.asked == [DISCOVERY]


@pytest.mark.parametrize(("set_as", "its_own"), [("", "/"), ("/", "")])
def test_the_issuer_settles_its_trailing_slash(serve, issuer, set_as, its_own):
    issuer.document = {"issuer": issuer.url + its_own}
    server = serve(**issuer.settings | {"oidc_issuer": issuer.url + set_as})
    assert server.predict(issuer.token(iss=issuer.url + its_own)).status_code == 200


def test_keys_on_another_server_are_fetched_only_if_it_is_listed(serve, issuer):
    with Issuer() as elsewhere:
        issuer.document = {"jwks_uri": f"{elsewhere.url}/keys"}
        token = issuer.token(key=elsewhere.keys["first"])
        assert serve(**issuer.settings).predict(token).status_code == 503
        assert elsewhere.asked == []
        server = serve(**issuer.settings, oidc_jwks_url=f"{elsewhere.url}/keys")
        assert server.predict(token).status_code == 200


def test_an_issuer_that_calls_itself_another_is_not_trusted(serve, issuer):
    issuer.document = {"issuer": "https://other.example"}
    assert serve(**issuer.settings).predict(issuer.token()).status_code == 503
    assert set(issuer.asked) == {DISCOVERY}


def test_another_site_cannot_act_for_a_person(serve, issuer):
    server = serve(**issuer.settings, oidc_groups_claim="realm.roles")
    token = issuer.token(groups=None, realm={"roles": ["nurses"]})
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    for status, headers in [
        (403, {"Origin": "https://other.example"}),
        (403, {"Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"}),
        (403, {"Origin": "null"}),
        (403, {"Sec-Fetch-Site": "cross-site"}),
        (403, link | {"Origin": "https://other.example"}),
        (200, {"Origin": server.url}),
        (200, {"Origin": "https://behind.a.proxy", "Sec-Fetch-Site": "same-origin"}),
    ]:
        assert server.predict(token | headers).status_code == status, headers
    assert server.get("/models", headers=token | link).status_code == 200
    reader = issuer.token(realm={"roles": ["Quality team"]})
    assert server.get("/models/trial/monitoring", headers=reader).json()["status"] == "ok"


def test_people_and_cds_clients_both_reach_the_cds_routes(serve, issuer, tmp_path):
    ehr, clients = new_key(), tmp_path / "clients.json"
    clients.write_text(json.dumps({"https://ehr.example": {"keys": [jwk(ehr, "ehr")]}}))
    server = serve(**issuer.settings, cds_clients=clients, public_url="https://aminet.example")
    claims = {"iss": "https://ehr.example", "aud": "https://aminet.example/cds-services"}
    client = issuer.token("ehr", ehr, iat=int(time.time()), jti="1", **claims)
    callers = (client, issuer.token(), issuer.token(groups=[]), None)
    assert [server.get("/cds-services", headers=h).status_code for h in callers] == [
        200,
        200,
        403,
        401,
    ]
    assert server.predict(client).status_code == 401


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ISSUER": "http://id.example"}, "https, or on loopback"),
        ({"ISSUER": "id.example"}, "OIDC_ISSUER"),
        ({"ISSUER": ""}, "needs AMINET_OIDC_ISSUER"),
        ({"AUDIENCE": ""}, "needs AMINET_OIDC_AUDIENCE"),
        ({"SCOPES": "nurses=predcit"}, "'predict', 'outcomes'"),
        ({"SCOPES": "nurses=predict,read"}, r"nurses=predict\+worklist"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, changes, message):
    for name, value in ({"ISSUER": "https://id.example", "AUDIENCE": "a"} | changes).items():
        monkeypatch.setenv(f"AMINET_OIDC_{name}", value)
    with pytest.raises(AminetError, match=message):
        load_settings()


def test_a_sign_in_ends_at_signing_out_or_after_a_shift_however_it_is_renewed(serve):
    with Issuer() as issuer:
        server, now = serve(**issuer.settings), int(time.time())
        replica = serve(**issuer.settings)

        def status(of=server, **claims):
            return of.get("/me", headers=issuer.token(**claims)).status_code

        assert [status(auth_time=now - hours * 3600) for hours in (11, 12)] == [200, 401]
        for claims in ({"auth_time": now - 60}, {"iat": now - 60}):
            server.post("/sign-out", headers=issuer.token(**claims)).raise_for_status()
            assert status(**claims) == 401
        eventually(lambda: status(replica, auth_time=now - 60, iat=now + 5) == 401)
        elsewhere, again, other = {"auth_time": now - 99}, {"iat": now + 30}, {"sub": "u-2"}
        assert [status(**claims) for claims in (elsewhere, again, other)] == [200] * 3


def test_people_and_clients_are_told_apart(serve):
    with Issuer() as issuer:
        server = serve(**issuer.settings, oidc_name_claim="email", oidc_clients="ward-app")

        def ask(**claims):
            return server.get("/models/trial/worklist", headers=issuer.token(**claims))

        for claims in (
            {},
            {"sub": "u-2"},
            {"email": "e"},
            {"preferred_username": None, "upn": "u"},
        ):
            ask(**claims).raise_for_status()
        trail = [json.loads(line) for line in server.command("audit").splitlines()]
        people = [("nurse-1", "u-1"), ("nurse-1", "u-2"), ("e", "u-1"), ("u", "u-1")]
        assert [(row["caller"], row["sub"]) for row in trail] == people
        clients = [
            ask(aud=["aminet", "account"], azp=azp) for azp in ("aminet", "ward-app", "mail")
        ]
        assert [each.status_code for each in clients] == [200, 200, 401]
        overage = ask(groups=None, _claim_names={"groups": "src1"})
        assert "too many groups" in overage.json()["detail"]
