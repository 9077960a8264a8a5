"""A request's patients as bags: on the event loop if that is quick, and otherwise in turns."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from service.errors import RefusalError
from service.inference.encoding.encoder import MAX_STATEMENTS, SUGGESTED_UNKNOWNS
from service.inference.model import Model
from service.serving.limits import COMPARISON_WORK, EVENT_WORK, Ticket
from service.serving.request import Patient, Submission
from service.serving.scheduler import Job
from service.serving.turns import Turns

# A patient within both of these is encoded in a few milliseconds.
QUICK_CHARACTERS = 8192
QUICK_COMPARISONS = 4000
# With no more findings than this, even the most misspellings are quick to look up.
SMALL_VOCABULARY = QUICK_COMPARISONS // SUGGESTED_UNKNOWNS

Asked = tuple[Model, Submission]


async def encode(asked: Sequence[Asked], turns: Turns, ticket: Ticket) -> list[Job | RefusalError]:
    is_quick = all(len(submission.text) <= QUICK_CHARACTERS for _, submission in asked)
    if events := sum(len(submission.patient.events or ()) for _, submission in asked):
        ticket.count_work(events * EVENT_WORK, "Send fewer events, or fewer patients at a time.")
    if any(model.known_findings > SMALL_VOCABULARY for model, _ in asked):
        counting = partial(_comparisons, asked)
        few = is_quick and len(asked) == 1
        comparisons = counting() if few else await turns.run(counting, ticket)
        ticket.count_work(
            comparisons * COMPARISON_WORK,
            "There are too many different unknown names to find suggestions for. "
            "Correct them, or send fewer patients at a time.",
        )
        is_quick &= comparisons <= QUICK_COMPARISONS
    if is_quick and len(asked) == 1:
        return [_counted(_job(*asked[0]), ticket)]
    if is_quick:
        return [_counted(_job(*each), ticket) async for each in turns.paced(asked)]
    return [_counted(await turns.run(partial(_long_job, *each), ticket), ticket) for each in asked]


def _comparisons(asked: Sequence[Asked]) -> int:
    """Of unknown names with known ones, to find suggestions. A repeated name is looked up once."""
    strange: defaultdict[Model, set[str]] = defaultdict(set)
    searches: defaultdict[Model, int] = defaultdict(int)
    for model, submission in asked:
        names = {name for name in _names(model, submission.patient) if not model.knows(name)}
        names |= _strange_codes(model, submission.patient)
        searches[model] += min(len(names), SUGGESTED_UNKNOWNS)
        if len(strange[model]) < SUGGESTED_UNKNOWNS * len(asked):
            strange[model] |= names
    return sum(min(n, len(strange[m])) * m.known_findings for m, n in searches.items())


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


def _job(model: Model, submission: Submission) -> Job | RefusalError:
    patient = submission.patient
    try:
        bag = model.encoder.encode(vars(patient))
        asking = model.asking(patient.questions, patient.skip)
        return Job.of(model, bag, bool(patient.effects), asking)
    except RefusalError as refusal:
        return refusal.with_traceback(None)


def _long_job(model: Model, submission: Submission) -> Job | RefusalError:
    # Counted first, as cells that hold lists could together hold millions of names.
    has_lists = model.manifest.vocabulary.list_columns
    if has_lists and len(_names(model, submission.patient)) > MAX_STATEMENTS:
        return RefusalError("too_many_findings", f"Send at most {MAX_STATEMENTS} findings.")
    patient = submission.patient
    try:
        bag = model.encoder.encode(vars(patient))
        asking = model.asking(patient.questions, patient.skip)
        return Job.of(model, bag, bool(patient.effects), asking)
    except RefusalError as refusal:
        return refusal.with_traceback(None)


def _counted(job: Job | RefusalError, ticket: Ticket) -> Job | RefusalError:
    if isinstance(job, RefusalError):
        ticket.count_findings(0, len(job.details.get("unknown", ())))
    elif job.bag.unknown or len(job.bag.instances) > 64:  # Fewer cannot fill an answer.
        ticket.count_findings(len(job.bag.instances), len(job.bag.unknown))
    return job
