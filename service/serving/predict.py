"""The one way to a prediction: admit it, encode it, score it, log it, count it."""

import asyncio
from collections.abc import Sequence

import orjson

from aminet.errors import RefusalError
from aminet.findings.prediction import SentPrediction
from aminet.model.scorer import Model
from aminet.origins import OF_RUNS, Origin
from aminet.time import CLOCK_SKEW, in_utc, instant
from service.batching import Batcher
from service.db import ids
from service.db.database import Database
from service.db.log import LoggedRequest, PredictionRow, Replay, Retry, RunKey, pack
from service.db.times import stored_as_of
from service.metrics import Metrics
from service.serving.jobs import Answer, Asked, ScoringJob, prepare, score
from service.serving.phrases import PhraseMatcher
from service.serving.registry import Registry
from service.serving.request import (
    Answered,
    Repeat,
    RunDetails,
    Serialised,
    Submission,
    kept_for_retries,
    replayed,
    rounded,
)
from service.serving.scheduler import Admission, Limits, Scheduler, is_light, slices
from service.settings import Settings

Submitted = Submission | RefusalError


class PredictionService:
    """It knows nothing of HTTP. Refresh the registry first, and `close` this when done."""

    def __init__(
        self, settings: Settings, registry: Registry, database: Database, metrics: Metrics
    ) -> None:
        self._registry, self._database, self._metrics = registry, database, metrics
        self.limits, self.scheduler = Limits(settings), Scheduler()
        self.phrases = PhraseMatcher(settings.text_model, registry, self.scheduler)
        self._light_requests = Batcher(_score_together, most=256)

    async def predict(
        self, submitted: Sequence[Submitted], *, caller: str | None, retry: Retry | None
    ) -> Sequence[Answered | Repeat]:
        """For each of `submitted`, a prediction that is already committed, or a refusal.

        `caller` is the name that the log keeps. With `retry`, a repeat of an earlier request gets
        that one's answers. A refusal of the whole request is raised. A run's predictions need no
        `retry`: a repeat of one gets only the logged one's id, as a `Repeat`.
        """
        origins = {each.origin for each in submitted if isinstance(each, Submission)}
        if has_run := Origin.RUN in origins:
            if retry and len(origins) > 1:
                message = "With an Idempotency-Key, send a run's predictions apart from others."
                raise RefusalError("invalid_request", message)
            retry = None
        with Admission(self.limits) as admission:
            admission.add_patients(len(submitted))
            found = await self._with_models(submitted)
            asked = [each for each in found if not isinstance(each, RefusalError)]

            prepared = await prepare(asked, self.scheduler, admission)
            await self.phrases.add_meaning(asked, prepared, admission)
            jobs = [each for each in prepared if isinstance(each, ScoringJob)]

            scored = await self._score(jobs, admission) if jobs else []
            answered = _among_refusals(found, _among_refusals(prepared, scored))

            if has_run:  # Packing takes about a millisecond for each.
                rows = await asyncio.to_thread(_rows, found, answered, caller, retry)
            else:
                rows = _rows(found, answered, caller, retry)
            written = None
            if rows or retry:
                results = list(map(kept_for_retries, answered)) if retry else []
                others = [
                    (rows[place].id, each.identifiers)
                    for place, each in enumerate(submitted)
                    if place in rows and isinstance(each, Submission) and each.identifiers
                ]
                of_runs = _run_keys(submitted, rows) if has_run else {}
                written = await self._database.log(
                    LoggedRequest(list(rows.values()), retry, results, others, of_runs)
                )
            if isinstance(written, Replay):
                return replayed(written, retry)

        given: list[Answered | Repeat] = list(answered)
        for place, row in rows.items():
            if written and (first := written.get(row.id)):
                given[place] = Repeat(first) if isinstance(first, str) else RefusalError(**first)
            elif row.origin != Origin.PAGE and isinstance(answer := answered[place], Serialised):
                self._metrics.count_prediction(answer.prediction)
        return given

    def close(self) -> None:
        self.phrases.close()
        self.scheduler.close()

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
            if isinstance(model, RefusalError):
                found.append(model)
            else:
                found.append(_too_soon(model, each) or (model, each))
        return found

    async def _score(self, jobs: Sequence[ScoringJob], admission: Admission) -> list[Answered]:
        admission.add_work(
            sum([job.work for job in jobs]),
            "Send fewer patients at a time, or ask for no effects or questions.",
        )
        now, answers = ids.now(), list[Answered]()
        new_ids = ids.new_ids(now, len(jobs))

        def serialise(predictions: list[Answer]) -> None:
            uncharged = 0
            for index, prediction in enumerate(predictions, start=len(answers)):
                if isinstance(prediction, RefusalError):
                    answers.append(prediction)
                    continue
                prediction["silent"] = self._registry.silent.get(prediction["model"], False)
                sent: SentPrediction = {"id": new_ids[index], "created_at": now, **prediction}
                text = orjson.dumps(sent, option=orjson.OPT_UTC_Z)
                answers.append(Serialised(sent, text.decode()))
                uncharged += len(text) - jobs[index].least_answer_bytes
            admission.add_answer_bytes(uncharged)

        costs = [job.cost for job in jobs]
        if is_light(sum(costs)):
            serialise(await self._light_requests.submit(jobs))
        else:
            async for predictions in self.scheduler.in_slices(score, jobs, costs):
                serialise(predictions)
        return answers


async def _score_together(requests: list[Sequence[ScoringJob]]) -> list[list[Answer]]:
    """Dynamic batching: light requests share ONNX calls, on the event loop."""
    jobs, predictions = [job for request in requests for job in request], list[Answer]()
    for some, _ in slices(jobs, [job.cost for job in jobs]):
        if predictions:
            await asyncio.sleep(0)
        predictions += score(some)
    in_order = iter(predictions)
    return [[next(in_order) for _ in request] for request in requests]


def _among_refusals(items: Sequence[object], answered: list[Answered]) -> list[Answered]:
    """The items, with the next answer in place of each that is not a refusal."""
    if len(answered) == len(items):
        return answered
    in_order = iter(answered)
    return [item if isinstance(item, RefusalError) else next(in_order) for item in items]


def _too_soon(model: Model, submission: Submission) -> RefusalError | None:
    """It would take the place of the prediction that the run makes when that time has come."""
    if submission.origin == Origin.RUN and (as_of := submission.patient.as_of):
        is_later = model.manifest.clock.place(as_of).start > instant(ids.now()) + CLOCK_SKEW
        if is_later:
            return RefusalError("invalid_request", "A run's `as_of` cannot be in the future.")
    return None


def _run_keys(submitted: Sequence[Submitted], rows: dict[int, PredictionRow]) -> dict[str, RunKey]:
    keys = {}
    for place, row in rows.items():
        if row.origin in OF_RUNS and isinstance(own := submitted[place], Submission):
            run = own.patient.run or RunDetails()
            keys[row.id] = RunKey(run.basis, f"+{run.basis}" * run.interim, run.is_blind)
    return keys


def _rows(
    found: Sequence[Asked | RefusalError],
    answered: list[Answered],
    caller: str | None,
    retry: Retry | None,
) -> dict[int, PredictionRow]:
    """By their place in the request. A run's answers are rounded in `answered`, so that what is
    sent is what is logged."""
    rows = {}
    for place, (asked, answer) in enumerate(zip(found, answered, strict=True)):
        if isinstance(asked, RefusalError) or isinstance(answer, RefusalError):
            continue
        if asked[1].origin == Origin.RUN:
            answered[place] = answer = rounded(answer)
            row = _row(*asked, answer, caller, retry)
            rows[place] = row._replace(request=pack(row.request), response=pack(row.response))
        else:
            rows[place] = _row(*asked, answer, caller, retry)
    return rows


def _row(
    model: Model,
    submission: Submission,
    answer: Serialised,
    caller: str | None,
    retry: Retry | None,
) -> PredictionRow:
    patient, sent = submission.patient, answer.prediction
    as_of = sent["created_at"]
    if patient.as_of:
        clock = model.manifest.clock
        time = clock.place(clock.meant(patient.as_of))
        # A run's is part of its key, which the run reads back as it sent it.
        as_of = in_utc(time.start) if submission.origin == Origin.RUN else stored_as_of(time, clock)
    return PredictionRow(
        sent["id"],
        sent["created_at"],
        as_of,
        sent["model"],
        sent["version"],
        patient.patient_id,
        patient.encounter_id,
        caller,
        retry.key if retry else None,
        Origin.INTERIM if patient.run and patient.run.interim else submission.origin,
        sent["probability"],
        orjson.dumps(sent["probabilities"]).decode() if "probabilities" in sent else None,
        submission.text,
        answer.text,
    )
