"""The whole way: a browser, oauth2-proxy with the shipped configuration, and a provider."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.compose import ROOT, environment_of
from tests.support.page import add
from tests.support.prometheus import program
from tests.support.server import eventually, free_port, plain_client, query

USERS = [
    {"sub": "u-1", "preferred_username": "nurse-1", "groups": ["nurses"]},
    {"sub": "u-2", "preferred_username": "nurse-2", "groups": ["nurses"]},
    {"sub": "u-3", "preferred_username": "visitor"},
]


@contextmanager
def started(command, url, log, environment=None):
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env=environment) as process,
        plain_client() as client,
    ):

        def answers():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return client.get(url)

        try:
            eventually(answers)
            yield
        finally:
            process.terminate()


@pytest.fixture
def site(serve, page, tmp_path):
    """The service, with the proxy's address as `front` and the provider's as `provider`."""
    provider, front = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    # The provider's pages name a stylesheet on the internet.
    page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
    mock = [sys.executable, "-m", "oidc_provider_mock", "--port", provider.rpartition(":")[2]]
    mock += [f"--user-claims={json.dumps(user)}" for user in USERS]
    environment = environment_of(
        "sign-in",
        AMINET_OIDC_ISSUER=provider,
        AMINET_OIDC_AUDIENCE="aminet",
        SIGN_IN_CLIENT_SECRET="secret",
        SIGN_IN_COOKIE_SECRET="c" * 32,
        SIGN_IN_URL=front,
    )
    with ExitStack() as running:
        running.enter_context(started(mock, provider, tmp_path / "provider.log"))
        scopes = "nurses=predict+worklist"
        server = serve(oidc_issuer=provider, oidc_audience="aminet", oidc_scopes=scopes)
        proxy = [program("oauth2-proxy"), f"--config={ROOT}/deploy/oauth2-proxy.cfg"]
        proxy += [f"--http-address={front}", f"--upstream={server.url}"]
        running.enter_context(started(proxy, front, tmp_path / "proxy.log", environment))
        server.front, server.provider = front, provider
        yield server


def sign_in(page, sub, *, at_the_proxy=True):
    if at_the_proxy:
        page.get_by_role("button", name="Sign in with").click()
    page.get_by_role("button", name=sub).click()


def test_a_nurse_signs_in_reviews_runs_out_and_hands_the_computer_on(page, site, tmp_path):
    made = site.predict(site.key("ward", "predict"), patient_id="SECRET").json()["id"]
    page.goto(f"{site.front}/?prediction={made}")
    sign_in(page, "u-1")
    expect(page.locator("#record-view")).to_contain_text("that needs the scope read")
    page.context.clear_cookies()
    page.goto(f"{site.front}/#worklist")
    sign_in(page, "u-1")
    expect(page.locator("#person")).to_have_text("Signed in as nurse-1")
    page.get_by_role("button", name="SECRET").click()
    page.get_by_role("button", name="Seen").click()
    expect(page.locator("#worklist")).to_contain_text("nurse-1, ")

    # Another port is another origin but the same site, so the browser does send the cookie.
    with page.context.new_page() as other:
        other.goto(f"{site.url}/health/live")
        send = """([url, method, body, mode]) =>
            fetch(url, {method, body, mode, credentials: "include"}).then(() => {}, () => {})"""
        review = f"{site.front}/predictions/{made}/review"
        other.evaluate(send, [review, "PUT", '{"status": "dismissed"}', "cors"])
        other.evaluate(
            send, [f"{site.front}/predict", "POST", '{"symptoms": ["insomnia"]}', "no-cors"]
        )
    assert site.metric("aminet_http_errors_total", route="/predict", code="forbidden") == 1
    assert query(site.database_url, "SELECT status, caller FROM reviews") == [("seen", "nurse-1")]
    assert site.logged_ids() == {made}

    page.get_by_role("link", name="Patient").click()
    add(page, "insomnia")
    # A call that is still on its way would be the one to meet the missing cookie.
    expect(page.locator("#result[aria-busy=false] #probability")).to_be_visible()

    def second_tab():
        tab = page.context.new_page()
        tab.goto(f"{site.front}/#worklist")
        expect(tab.locator("#worklist")).to_contain_text("SECRET")
        return tab

    tab = second_tab()
    page.context.clear_cookies()
    # No click: either tab's own polling may get there first, and then the dialog covers the link.
    page.evaluate("location.hash = '#worklist'")
    for each in (page, tab):
        expect(each.get_by_role("dialog")).to_contain_text("Your sign-in has ended")
        expect(each.locator("main")).to_be_empty()
    page.get_by_role("link", name="Sign in again").click()
    sign_in(page, "u-2", at_the_proxy=False)
    expect(page.locator("#person")).to_have_text("Signed in as nurse-2")
    page.get_by_role("link", name="Patient").click()
    expect(page.locator("#symptoms li")).to_have_count(0)

    tab, copied = second_tab(), page.context.cookies()
    cookie = {"Cookie": "; ".join(f"{each['name']}={each['value']}" for each in copied)}
    assert site.get(f"{site.front}/me", headers=cookie).status_code == 200
    page.get_by_role("link", name="Sign out").click()
    expect(tab.locator("main")).to_be_empty()
    expect(page.get_by_role("button", name="Sign in with")).to_be_visible()
    assert site.get(f"{site.front}/me", headers=cookie).status_code == 401
    sign_in(page, "u-3")
    expect(page.locator("#trouble")).to_contain_text("You are signed in, but lack the scope")
    page.goto(f"{site.front}/predictions?patient_id=SECRET")
    site.close()
    assert page.reload().status == 502
    assert "SECRET" not in (tmp_path / "proxy.log").read_text()
