"""From a typed phrase or a note to findings. They are POSTs, so that none reaches an access log."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import ConfigDict, Field

from aminet.consultation.notes import MOST_NOTE_CHARACTERS, Mention, Unread
from aminet.findings.spelling import MOST_CHARACTERS, Suggestion
from service.api import schemas
from service.api.context import (
    Context,
    Named,
    Running,
)
from service.api.direct import Route, takes
from service.serving.scheduler import Admission

router = APIRouter(tags=["Notes"], route_class=Route, responses=schemas.WITH_BODY)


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


@router.post("/models/{name}/suggestions", response_model=Suggestions)
async def suggest(
    context: Running, model: Named, phrase: Annotated[Phrase, takes(Phrase, {"text": "no itchng"})]
) -> Response:
    """The findings that a phrase may stand for. Nothing is scored or logged."""
    with Admission(context.service.limits) as admission:
        admission.add_patients(1)
        found = await context.service.phrases.suggest(model, phrase.text)
    return _credited(context, {"suggestions": found})


_NOTE = {"text": "58-year-old man with polyuria, no itching or weakness"}


@router.post("/models/{name}/mentions", response_model=Mentions)
async def read_note(
    context: Running, model: Named, note: Annotated[Note, takes(Note, _NOTE)]
) -> Response:
    """The findings that a note mentions, for a person to confirm. Nothing is scored or logged."""
    with Admission(context.service.limits) as admission:
        admission.add_patients(1)
        reading = await context.service.phrases.read_note(model, note.text, admission)
    return _credited(context, dict(reading))


def _credited(context: Context, answer: dict[str, Any]) -> Response:
    credit = context.service.phrases.credit
    return schemas.json_response(answer | {"credit": credit} if credit else answer)
