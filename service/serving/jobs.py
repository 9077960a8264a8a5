"""A request's patients, encoded as bags, with what each costs to score."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, Self

from aminet.errors import RefusalError
from aminet.findings.encoder import MAX_STATEMENTS, SUGGESTED_UNKNOWNS, Bag
from aminet.findings.prediction import Prediction
from aminet.model.questions import Asking
from aminet.model.scorer import Model
from service.serving.request import NothingToScoreError, Patient, Submission
from service.serving.scheduler import Admission, Scheduler

# In the units of `limits`.
CHARACTER_COST = 25  # Of a request, to encode it.
FINDING_COST = 100  # To score a finding, beside its pairs.
READING_COST = 500  # Of a character of a note, or of an unknown name.
COMPARISON_WORK = 25  # Of a misspelt name with one known name.
SLIP_WORK = 1  # Only to see whether it is a key or two from one.
EVENT_WORK = 1000  # To read a dated event, and summarise it.

SMALL_VOCABULARY = 200  # Among so few findings, even the most misspellings are quick to look up.
SHORT_NAME = 32  # Characters. A patient's names of this length are quick to read, even if unknown.
FINDING_BYTES = 80  # Less than any scored finding takes in an answer.

Asked = tuple[Model, Submission]
Answer = Prediction | RefusalError


class ScoringJob(NamedTuple):
    model: Model
    bag: Bag
    effects: bool
    asking: Asking | None
    work: int  # What the limits count.
    cost: int  # Closer to the time that it takes.

    @classmethod
    def of(cls, model: Model, bag: Bag, effects: bool, asking: Asking | None) -> Self:
        size = len(bag.instances)
        findings = size * size if effects else size
        work, cost = findings * size, findings * (size + FINDING_COST)
        if guesses := bag.unread and sum(len(each["suggestions"]) for _, each in bag.unread):
            again = (guesses + 2) * (size + 1)  # The bag as it is, with each guess, and with all.
            work += again * (size + 1)
            cost += again * (size + 1 + FINDING_COST)
        if asking and model.questioner:
            # Each answer is a bag with one finding more, and choosing costs as some findings do.
            further = model.questioner.most_bags(asking) * (size + 1)
            choosing = model.questioner.table_size // 10 + 10 * FINDING_COST
            work += further * (size + 1) + choosing
            cost += further * (size + 1 + FINDING_COST) + choosing
        # A network is slower for each mebibyte of its weights.
        return cls(model, bag, effects, asking, work, cost * (1 + model.network_bytes // 2**20))

    @property
    def least_answer_bytes(self) -> int:
        return len(self.bag.instances) * FINDING_BYTES


def score(jobs: Sequence[ScoringJob]) -> list[Answer]:
    """An answer for each job, in order, from one batched call of each model."""
    alike = defaultdict(list)
    for job in jobs:
        alike[job.model, job.effects].append(job)
    scored = {}
    for (model, effects), some in alike.items():
        bags, askings = [job.bag for job in some], [job.asking for job in some]
        answers: list[Answer] = list(model.explain(bags, effects=effects, askings=askings))
        if any(bag.unread for bag in bags):
            pairs = zip(model.doubts(bags), answers, strict=True)
            answers = [refusal or answer for refusal, answer in pairs]
        scored[model, effects] = iter(answers)
    return [next(scored[job.model, job.effects]) for job in jobs]


async def prepare(
    asked: Sequence[Asked], scheduler: Scheduler, admission: Admission
) -> list[ScoringJob | RefusalError]:
    """A job or a refusal for each patient. What they will take is charged to `admission` as it
    becomes known, so that too large a request is refused before it is scored."""
    if events := sum(len(submission.patient.events or ()) for _, submission in asked):
        admission.add_work(events * EVENT_WORK, "Send fewer events, or fewer patients at a time.")
    costs = [len(submission.text) * CHARACTER_COST for _, submission in asked]
    if any(model.known_findings > SMALL_VOCABULARY for model, _ in asked):
        each_patients, distinct = await scheduler.run(partial(_comparisons, asked), sum(costs))
        admission.add_work(
            distinct,
            "There are too many different unknown names to find suggestions for. "
            "Correct them, or send fewer patients at a time.",
        )
        costs = [cost + work for cost, work in zip(costs, each_patients, strict=True)]
    costs = [cost + _reading_cost(*each) for cost, each in zip(costs, asked, strict=True)]
    prepared = []
    async for some in scheduler.in_slices(_encode_all, asked, costs):
        prepared += some
        unknown = least_bytes = 0
        for each in some:
            if isinstance(each, RefusalError):
                unknown += len(each.details.get("unknown", ()))
            else:
                unknown += len(each.bag.unknown)
                least_bytes += each.least_answer_bytes
        admission.add_unknown(unknown)
        admission.add_answer_bytes(least_bytes)
    return prepared


def _reading_cost(model: Model, submission: Submission) -> int:
    """Of looking for denials and wordings in the long unknown names that get suggestions."""
    patient = submission.patient
    names = chain(patient.symptoms or (), patient.absent or (), patient.values or ())
    unknown = (name for name in names if len(name) > SHORT_NAME and not model.knows(name))
    return sum(map(len, islice(unknown, SUGGESTED_UNKNOWNS))) * READING_COST


def _encode_all(asked: Sequence[Asked]) -> list[ScoringJob | RefusalError]:
    return [_encode(model, submission) for model, submission in asked]


def _encode(model: Model, submission: Submission) -> ScoringJob | RefusalError:
    patient = submission.patient
    # Counted first, as cells that hold lists could together hold millions of names.
    has_lists = len(submission.text) > MAX_STATEMENTS and model.manifest.vocabulary.list_columns
    if has_lists and len(_names(model, patient)) > MAX_STATEMENTS:
        return RefusalError("too_many_findings", f"Send at most {MAX_STATEMENTS} findings.")
    try:
        bag = model.encoder.encode(vars(patient), is_record=submission.is_record)
        if patient.unknown == "ignore":
            bag = bag._replace(unread=())
        asking = model.asking(patient.questions, patient.skip)
        return ScoringJob.of(model, bag, bool(patient.effects), asking)
    except RefusalError as refusal:
        if first := model.first_questions(refusal, patient.questions, patient.skip):
            return NothingToScoreError(refusal, first)
        return refusal.with_traceback(None)


def _comparisons(asked: Sequence[Asked]) -> tuple[list[int], int]:
    """The work of comparing unknown names with known ones: for each patient, and in all.
    The total counts a repeated name once, since its suggestions are cached."""
    each_patients = []
    strange: defaultdict[Model, set[str]] = defaultdict(set)
    searches: defaultdict[Model, int] = defaultdict(int)
    for model, submission in asked:
        names = {name for name in _names(model, submission.patient) if not model.knows(name)}
        names |= _strange_codes(model, submission.patient)
        searched = min(len(names), SUGGESTED_UNKNOWNS)
        each_patients.append(_search_work(model, searched, len(names)))
        searches[model] += searched
        strange[model] |= names
    sizes = (
        (model, min(n, len(strange[model])), len(strange[model])) for model, n in searches.items()
    )
    return each_patients, sum(_search_work(*size) for size in sizes)


def _search_work(model: Model, searched: int, names: int) -> int:
    return (searched * COMPARISON_WORK + (names - searched) * SLIP_WORK) * model.known_findings


def _strange_codes(model: Model, patient: Patient) -> set[str]:
    """As many as would get suggestions. One with a system gets none."""
    summariser, found = model.encoder.summariser, set[str]()
    for code in {event.code for event in patient.events or ()}:
        if summariser is None or len(found) == SUGGESTED_UNKNOWNS:
            break
        if "|" not in code and summariser.concept(code) is None:
            found.add(code)
    return found


def _names(model: Model, patient: Patient) -> list[str]:
    names, values = [*(patient.symptoms or ()), *(patient.absent or ())], patient.values or {}
    if not model.manifest.vocabulary.list_columns:
        return [*names, *values]
    with suppress(RefusalError):  # Encoding will meet it again.
        for name, value in values.items():
            if len(names) <= MAX_STATEMENTS:
                names += (each[0] for each in model.encoder.statements({"values": {name: value}}))
    return names
