"""`POST /models/{name}/suggestions`. It is a POST so that no finding reaches an access log."""

from fastapi import APIRouter, Request, Response
from pydantic import ConfigDict, Field

from service.api import schemas
from service.api.direct import DirectRoute, documented, parameter
from service.api.guards import admit, context_of
from service.api.problems import parsed
from service.inference.encoding.spelling import MOST_CHARACTERS, Suggestion
from service.serving.limits import Admission

router = APIRouter(tags=["Models"], route_class=DirectRoute)


class Phrase(schemas.Schema):
    model_config = ConfigDict(strict=True)

    text: str = Field(max_length=MOST_CHARACTERS, description="One complaint, as it was typed.")


class Suggestions(schemas.Schema):
    suggestions: list[Suggestion] = Field(description="At most three, best first.")
    credit: str | None = Field(None, description="To show, where public synonyms are in use.")


@router.post(
    "/models/{name}/suggestions",
    response_model=Suggestions,
    **documented(
        Phrase.model_json_schema(),
        {"text": "no itchng"},
        parameters=[
            parameter("name", "path", "diabetes", schemas.PASTE_MODEL),
            parameter("version", "query", None),
        ],
    ),
)
async def suggest(request: Request) -> Response:
    """The findings that a phrase may stand for. Nothing is scored or logged."""
    await admit(context := context_of(request), request.scope)
    name, version = request.path_params["name"], request.query_params.get("version")
    model = await context.registry.get(name, version)
    async with context.bodies.parsed(request) as body:
        phrase = parsed(Phrase, body).text
    phrases = context.service.phrases
    with Admission(context.service.limits) as admission:
        admission.add_patients(1)
        found = await phrases.suggest(model, phrase)
    credit = {"credit": phrases.credit} if phrases.credit else {}
    return schemas.json_response({"suggestions": found, **credit})
