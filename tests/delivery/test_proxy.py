"""The documented nginx configuration, in a real nginx."""

import re
import shutil
import ssl
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support.prometheus import program
from tests.support.server import eventually, free_port

MANUAL = Path(__file__).parents[2] / "docs" / "access.md"
CERTIFICATE = (
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=aminet "
    "-addext subjectAltName=IP:127.0.0.1 -keyout aminet.key -out aminet.pem"
)


@contextmanager
def proxy(server, folder):
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or pytest.skip("no nginx")
    openssl = [program("openssl"), *CERTIFICATE.split()]
    subprocess.run(openssl, cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    site = re.search(r"(?s)```nginx\n(.*?)```", MANUAL.read_text())[1]
    site = site.replace("listen 443", f"listen {address}").replace("/etc/ssl", str(folder))
    site = site.replace("http://127.0.0.1:8000", server.url)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    # Both logs are on, as they are in a distribution's nginx.conf.
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; error_log error.log; events {}"
        f"http {{ access_log access.log; {scratch} {site} }}"
    )
    trusted = ssl.create_default_context(cafile=folder / "aminet.pem")
    with (
        subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process,
        httpx.Client(base_url=f"https://{address}", verify=trusted, trust_env=False) as client,
    ):

        def answers():
            assert process.poll() is None, (folder / "error.log").read_text()
            with suppress(httpx.TransportError):
                return client.get("/health/live").is_success

        try:
            eventually(answers)
            yield client
        finally:
            process.terminate()


def test_it_logs_no_patient_id_and_never_redirects_to_plain_http(serve, tmp_path):
    server = serve()
    key = server.key("ward", "predict", "read")
    made = server.predict(key, patient_id="SECRET").json()["id"]
    (folder := tmp_path / "nginx").mkdir()
    with proxy(server, folder) as client:
        found = client.get("/predictions/?patient_id=SECRET", headers=key, follow_redirects=True)
        assert found.url.scheme == "https"
        assert [each["id"] for each in found.json()["predictions"]] == [made]
        assert client.get("/me", headers=key | {"Cookie": "many groups=" + "x" * 20_000}).is_success
        assert client.get("/metrics?patient_id=SECRET").status_code == 403
        assert client.get("/metrics/", follow_redirects=True).status_code in (403, 404)
        server.close()
        assert client.get("/predictions?patient_id=SECRET").status_code == 502
    assert "SECRET" not in "".join(log.read_text() for log in folder.glob("*.log"))
