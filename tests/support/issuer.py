"""An OIDC issuer on loopback whose keys, documents and outages a test controls."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

AUDIENCE = "aminet"
DISCOVERY = "/.well-known/openid-configuration"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


def jwk(key, kid):
    family = ECAlgorithm if isinstance(key, ec.EllipticCurvePrivateKey) else RSAAlgorithm
    return family.to_jwk(key.public_key(), as_dict=True) | ({"kid": kid} if kid else {})


class Issuer:
    def __init__(self):
        self.keys, self.asked, self.status, self.document = {"first": new_key()}, [], 200, {}
        self.other_jwks = []
        self.answering = threading.Event()
        self.answering.set()
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.asked.append(self.path)
                issuer.answering.wait()
                body = {"keys": [jwk(key, kid) for kid, key in issuer.keys.items()]}
                body["keys"] += issuer.other_jwks
                if self.path == DISCOVERY:
                    body = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
                    body |= issuer.document
                self.send_response(issuer.status)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.settings = {
            "oidc_issuer": self.url,
            "oidc_audience": AUDIENCE,
            "oidc_scopes": "nurses=predict+worklist, Quality team=read",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def token(self, kid="first", key=None, alg="ES256", header=None, **changes):
        """As a header. A claim that is None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "u-1", "exp": time.time() + 600}
        claims |= {"preferred_username": "nurse-1", "groups": ["nurses"]} | changes
        given = {name: value for name, value in claims.items() if value is not None}
        key = None if alg == "none" else key or self.keys[kid]
        token = jwt.encode(given, key, alg, {"kid": kid} | (header or {}))
        return {"Authorization": f"Bearer {token}"}
