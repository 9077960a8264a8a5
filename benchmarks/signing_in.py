"""Requests a second with people's OIDC tokens, beside an API key, on SQLite with one worker.

Example:
  python -m benchmarks.signing_in DATA/clinical
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from benchmarks.load import free_port, service, started, write_bodies
from benchmarks.measure import print_table
from benchmarks.serving import real_patients

ROUNDS, PEOPLE = 30, 1000
GROUPS = ["nurses", *(f"another-group-{number}" for number in range(10))]


def _tokens(folder: Path, issuer: str) -> Path:
    """Writes the issuer's documents, and a file with a header for each person."""
    key = rsa.generate_private_key(65537, 2048)
    public = RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
    (folder / "keys").write_text(json.dumps({"keys": [public]}))
    (folder / ".well-known").mkdir()
    discovery = {"issuer": issuer, "jwks_uri": f"{issuer}/keys"}
    (folder / ".well-known" / "openid-configuration").write_text(json.dumps(discovery))
    claims = {"iss": issuer, "aud": "aminet", "exp": time.time() + 3600, "groups": GROUPS}
    tokens = (jwt.encode(claims | {"sub": f"u-{n}"}, key, "RS256") for n in range(PEOPLE))
    (path := folder / "tokens").write_text("".join(f"Bearer {token}\n" for token in tokens))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="The folder of clinical cohorts.")
    patients, port = real_patients(parser.parse_args().data), free_port()
    issuer = f"http://127.0.0.1:{port}"
    settings = {"ISSUER": issuer, "AUDIENCE": "aminet", "SCOPES": "nurses=predict"}
    settings = {f"AMINET_OIDC_{name}": value for name, value in settings.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tokens, bodies = _tokens(folder, issuer), write_bodies(folder / "bodies", patients)
        files = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", port]
        with (
            started(files, port, "/keys", folder, {}),
            service(folder, f"sqlite:///{folder}/log.db", more_settings=settings) as with_key,
        ):
            # They take turns, so that a slow minute on the machine falls on both.
            sides = (with_key, with_key._replace(authorization=f"@{tokens}"))
            rounds = [
                [side.load("/predict", bodies, connections=32, seconds=1).rate for side in sides]
                for _ in range(ROUNDS)
            ]
    low, middle, high = statistics.quantiles(token / key for key, token in rounds)
    medians = [f"{statistics.median(side):,.0f}" for side in zip(*rounds, strict=True)]
    print_table(
        ("A key", f"{PEOPLE:,} people's tokens", "Ratio in a round (quartiles)", "First round"),
        [
            (
                *medians,
                f"{middle:.2f} ({low:.2f} to {high:.2f})",
                f"{rounds[0][1] / rounds[0][0]:.2f}",
            )
        ],
    )


if __name__ == "__main__":
    main()
