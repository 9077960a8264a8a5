"""Logged requests with findings in place of their events, so that a history is summarised once."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from service.db.engine import Connection, chunks
from service.db.logged import PAGE, documents
from service.inference.encoding.encoder import MAX_BAG, Encoder
from service.inference.prediction import Prediction

Request = dict[str, Any]


def as_findings(
    connection: Connection, wanted: Sequence[str], encoder_of: Callable[[str], Encoder]
) -> Iterator[tuple[str, Request]]:
    """By prediction id, in no set order. `encoder_of` gives the answering version's for an id."""
    for some in chunks(wanted, PAGE):
        responses: dict[str, Prediction] | None = None
        for key, request in documents(connection, "request", some):
            if request.get("events") is None:
                yield key, request
                continue
            responses = responses or dict(documents(connection, "response", some))
            if key in responses:  # It may have been erased meanwhile.
                yield key, _with_findings(request, responses[key], encoder_of(key))


def _with_findings(request: Request, response: Prediction, encoder: Encoder) -> Request:
    is_unscored = (each["reason"] == "unknown_category" for each in response["unknown"])
    if len(response["findings"]) >= MAX_BAG or any(is_unscored):
        return encoder.without_events(request)  # The response lacks some of them.
    rest = {field: each for field, each in request.items() if field != "events"}
    sent = {found.name for name, *_ in encoder.statements(rest) if (found := encoder.finding(name))}
    lists = {"present": list(rest.get("symptoms") or ()), "absent": list(rest.get("absent") or ())}
    values = dict(rest.get("values") or {})
    for finding in sorted(response["findings"], key=lambda each: each["name"]):
        if finding["name"] in sent:
            continue
        if finding["state"] == "value":
            values[finding["name"]] = finding["value"]
        else:
            lists[finding["state"]].append(finding["name"])
    return rest | {"symptoms": lists["present"], "absent": lists["absent"], "values": values}
