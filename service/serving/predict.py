"""The one way to a prediction: score it, log it, count it."""

import asyncio
from collections.abc import Sequence

import orjson

from service.db import ids
from service.db.database import Database
from service.db.log import Entry, Replay, Retry, Row
from service.errors import RefusalError
from service.inference.model import Model
from service.inference.prediction import Prediction, SentPrediction
from service.metrics import Metrics
from service.origins import Origin
from service.serving.answers import Answer, Answered, kept_for_retries, replayed
from service.serving.encoding import Asked, encode
from service.serving.limits import Limits, Ticket
from service.serving.registry import Registry
from service.serving.request import Submission
from service.serving.scheduler import Job, Scheduler
from service.serving.words import Words

Submitted = Submission | RefusalError
LARGE_ENTRY_BYTES, COMMIT_BYTES = 2**14, 2**21


class PredictionService:
    def __init__(
        self,
        registry: Registry,
        scheduler: Scheduler,
        limits: Limits,
        database: Database,
        metrics: Metrics,
        words: Words,
    ) -> None:
        self._registry, self._scheduler = registry, scheduler
        self._limits, self._large_commit = limits, asyncio.Lock()
        self._last_large: asyncio.Future[Replay | None] | None = None
        self._large_bytes = 0
        self._database, self._metrics, self._words = database, metrics, words

    async def predict(
        self, submitted: Sequence[Submitted], *, caller: str | None, retry: Retry | None
    ) -> list[Answered]:
        """For each patient, an answer that is already committed to the log, or a refusal."""
        with Ticket(self._limits, len(submitted)) as ticket:
            answered = await self._score(submitted, ticket)
            pairs = zip(submitted, answered, strict=True)
            made = [(s, a) for s, a in pairs if isinstance(s, Submission) and isinstance(a, Answer)]
            rows = [_row(*pair, caller, retry) for pair in made]
            entry = Entry(rows, retry, list(map(kept_for_retries, answered)) if retry else ())
            if (rows or retry) and (replay := await self._log(entry, ticket.answer_bytes)):
                return replayed(replay, retry)
        for submission, answer in made:
            if submission.origin != Origin.PAGE:
                self._metrics.count_prediction(answer.prediction)
        return answered

    async def _score(self, submitted: Sequence[Submitted], ticket: Ticket) -> list[Answered]:
        found = await self._with_models(submitted)
        asked = [each for each in found if not isinstance(each, RefusalError)]
        encoded = await encode(asked, self._scheduler.turns, ticket)
        await self._words.add_meaning(asked, encoded, ticket)
        jobs, now = [each for each in encoded if isinstance(each, Job)], ids.now()
        new_ids, answers, size = iter(ids.new_ids(now, len(jobs))), list[Answer](), 0

        def take(predictions: list[Prediction]) -> None:
            nonlocal size
            for prediction in predictions:
                sent: SentPrediction = {"id": next(new_ids), "created_at": now, **prediction}
                text = orjson.dumps(sent, option=orjson.OPT_UTC_Z)
                answers.append(Answer(sent, text.decode()))
                size += len(text)
            ticket.hold(size)

        if jobs:
            await self._scheduler.score(jobs, ticket, take)
        return _among_refusals(found, _among_refusals(encoded, [*answers]))

    async def _with_models(self, submitted: Sequence[Submitted]) -> list[Asked | RefusalError]:
        # Each is looked up once, so that a promotion cannot split a batch between two versions.
        models: dict[tuple[str | None, str | None], Model | RefusalError] = {}
        found: list[Asked | RefusalError] = []
        for each in submitted:
            if isinstance(each, RefusalError):
                found.append(each)
                continue
            if (wanted := (each.patient.model, each.patient.version)) not in models:
                try:
                    models[wanted] = await self._registry.get(*wanted)
                except RefusalError as refusal:
                    models[wanted] = refusal.with_traceback(None)
            model = models[wanted]
            found.append(model if isinstance(model, RefusalError) else (model, each))
        return found

    async def _log(self, entry: Entry, size: int) -> Replay | None:
        """Large entries go a few to a commit, since every other caller waits for that commit."""
        if size <= LARGE_ENTRY_BYTES:
            return await self._database.log(entry)
        async with self._large_commit:
            if self._last_large and self._large_bytes + size > COMMIT_BYTES:
                await asyncio.wait([self._last_large])
                self._large_bytes = 0
            self._large_bytes += size
            self._last_large = committed = asyncio.ensure_future(self._database.log(entry))
        return await committed


def _among_refusals(items: Sequence[object], answered: list[Answered]) -> list[Answered]:
    """The items, with the next answer in place of each that is not a refusal."""
    if len(answered) == len(items):
        return answered
    in_order = iter(answered)
    return [each if isinstance(each, RefusalError) else next(in_order) for each in items]


def _row(submission: Submission, answer: Answer, caller: str | None, retry: Retry | None) -> Row:
    patient, sent = submission.patient, answer.prediction
    return Row(
        sent["id"],
        sent["created_at"],
        patient.as_of or sent["created_at"],
        sent["model"],
        sent["version"],
        patient.patient_id,
        patient.encounter_id,
        caller,
        retry.key if retry else None,
        submission.origin,
        sent["probability"],
        orjson.dumps(sent["probabilities"]).decode() if "probabilities" in sent else None,
        submission.text,
        answer.text,
    )
