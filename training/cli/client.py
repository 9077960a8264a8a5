"""How the commands that send to a running service talk to it."""

import os
import time
from typing import Any
from urllib.parse import quote

import httpx

from aminet.errors import AminetError

LONGEST_PAUSE = 30  # Seconds, whatever Retry-After asks for.


class ServiceError(AminetError):
    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


def connect(url: object) -> httpx.Client:
    """With the key in AMINET_API_KEY, if there is one."""
    key = os.environ.get("AMINET_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    # No proxy from the environment may see patients' records.
    return httpx.Client(base_url=str(url), headers=headers, timeout=60, trust_env=False)


def route_of(model: str) -> str:
    return f"/models/{quote(model, safe='')}"


def ask(
    client: httpx.Client,
    method: str,
    path: str,
    body: object = None,
    *,
    may_refuse: bool = False,
    keyed: bool = True,
    patience: float = 10,
) -> Any:
    """The answer's JSON. Any fault is a `ServiceError`.

    Args:
        may_refuse: Return a 422's problem as an answer.
        keyed: Send an Idempotency-Key, for a request that is not safe to repeat without one.
        patience: For how many seconds to wait out 429 and 503.
    """
    headers = {"Idempotency-Key": os.urandom(16).hex()} if keyed else {}
    deadline = time.monotonic() + patience
    try:
        while True:
            response = client.request(method, path, json=body, headers=headers)
            if response.status_code not in (429, 503) or time.monotonic() >= deadline:
                break
            pause = response.headers.get("Retry-After", "")
            time.sleep(min(int(pause) if pause.isdecimal() else 1, LONGEST_PAUSE) or 0.1)
        answer = response.json()
    except (httpx.HTTPError, ValueError):
        raise ServiceError(f"No aminet service answers at {client.base_url}.") from None
    if not (response.is_success or (may_refuse and response.status_code == 422)):
        message = f"The service answered {response.status_code}: {answer.get('detail')}"
        raise ServiceError(message, answer.get("code"))
    return answer
