"""From a typed phrase or a note to findings. They are POSTs, so that none reaches an access log."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from aminet.consultation.notes import MOST_NOTE_CHARACTERS, Mention, Unread
from aminet.findings.spelling import MOST_CHARACTERS, Suggestion
from aminet.model.scorer import Model
from service.api import schemas
from service.api.context import admit, context_of
from service.api.direct import DirectRoute, documented, parameter
from service.api.problems import parsed
from service.callers import Scope
from service.serving.scheduler import Admission

router = APIRouter(tags=["Models"], route_class=DirectRoute)
_PARAMETERS = [
    parameter("name", "path", "diabetes", schemas.PASTE_MODEL),
    parameter("version", "query", None),
]


class Phrase(schemas.Schema):
    model_config = ConfigDict(strict=True)

    text: str = Field(max_length=MOST_CHARACTERS, description="One complaint, as it was typed.")


class Note(Phrase):
    text: str = Field(max_length=MOST_NOTE_CHARACTERS, description="A note, as it was written.")


class Credited(schemas.Schema):
    credit: str | None = Field(None, description="To show, where public synonyms are in use.")


class Suggestions(Credited):
    suggestions: list[Suggestion] = Field(description="At most three, best first.")


class Mentions(Credited):
    mentions: list[Mention] = Field(description="In order. Offsets count Unicode code points.")
    unread: list[Unread] = Field(description="The stretches that matched nothing.")


async def _asked(request: Request, shape: type[Phrase]) -> tuple[Model, str]:
    await admit(context := context_of(request), request.scope, *Scope)
    name, version = request.path_params["name"], request.query_params.get("version")
    model = await context.registry.get(name, version)
    async with context.bodies.parsed(request) as body:
        return model, parsed(shape, body).text


def _credited(request: Request, answer: dict[str, Any]) -> Response:
    credit = context_of(request).service.phrases.credit
    return schemas.json_response(answer | {"credit": credit} if credit else answer)


@router.post(
    "/models/{name}/suggestions",
    response_model=Suggestions,
    **documented(Phrase.model_json_schema(), {"text": "no itchng"}, parameters=_PARAMETERS),
)
async def suggest(request: Request) -> Response:
    """The findings that a phrase may stand for. Nothing is scored or logged."""
    model, phrase = await _asked(request, Phrase)
    service = context_of(request).service
    with Admission(service.limits) as admission:
        admission.add_patients(1)
        found = await service.phrases.suggest(model, phrase)
    return _credited(request, {"suggestions": found})


@router.post(
    "/models/{name}/mentions",
    response_model=Mentions,
    **documented(
        Note.model_json_schema(),
        {"text": "58-year-old man with polyuria, no itching or weakness"},
        parameters=_PARAMETERS,
    ),
)
async def read_note(request: Request) -> Response:
    """The findings that a note mentions, for a person to confirm. Nothing is scored or logged."""
    model, note = await _asked(request, Note)
    service = context_of(request).service
    with Admission(service.limits) as admission:
        admission.add_patients(1)
        reading = await service.phrases.read_note(model, note, admission)
    return _credited(request, dict(reading))
