"""When and where patients are scored, so that no request holds up the others."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from service.batching import Batcher
from service.inference.consultation.questions import Asking
from service.inference.encoding.encoder import Bag
from service.inference.model import Model
from service.inference.prediction import Prediction
from service.serving.limits import Ticket
from service.serving.turns import Turns

SLICE = 64  # Patients of one request in one call.
# Cost is in pairs of findings. Beside its pairs, each finding costs about this many.
FINDING_COST = 100
# What the event loop scores in one go, and of one request in all. More goes to a thread.
LIGHT_CALL, LIGHT_REQUEST = 200_000, 2_500_000
LARGE_NETWORK_BYTES = 2**20


class Job(NamedTuple):
    model: Model
    bag: Bag
    effects: bool
    asking: Asking | None
    work: int  # What the limits count.
    cost: int  # Closer to the time that it takes.

    @classmethod
    def of(cls, model: Model, bag: Bag, effects: bool, asking: Asking | None) -> "Job":
        size = len(bag.instances)
        findings = size * size if effects else size
        work, cost = findings * size, findings * (size + FINDING_COST)
        if asking and model.questioner:
            # Each answer is a bag with one finding more, and choosing costs as some findings do.
            further = model.questioner.most_bags(asking) * (size + 1)
            choosing = model.questioner.table_size // 10 + 10 * FINDING_COST
            work += further * (size + 1) + choosing
            cost += further * (size + 1 + FINDING_COST) + choosing
        return cls(model, bag, effects, asking, work, cost)


class Scheduler:
    def __init__(self) -> None:
        self.turns = Turns()
        self._light = Batcher(self._score_together, most=256)
        self._light_thread = ThreadPoolExecutor(1)
        self._batch = asyncio.Lock()

    async def score(
        self, jobs: Sequence[Job], ticket: Ticket, take: Callable[[list[Prediction]], None]
    ) -> None:
        """Hands the predictions to `take` in order, a few at a time."""
        work = sum([job.work for job in jobs])
        ticket.count_work(
            work, "Send fewer patients at a time, or ask for no effects or questions."
        )
        costs = [job.cost for job in jobs]
        if (cost := sum(costs)) <= LIGHT_CALL and len(jobs) <= SLICE // 2:
            take(await self._light.submit(jobs))
        elif cost <= LIGHT_REQUEST and max(costs) <= LIGHT_CALL:
            # One batch after another, so that one's commit overlaps the next one's scoring.
            async with self._batch:
                for some in _slices(jobs):
                    ticket.check_present()
                    take(await self._light.submit(some))
        else:
            for some in _slices(jobs):
                take(await self.turns.run(partial(_explain_alone, some), ticket))

    async def _score_together(self, requests: list[Sequence[Job]]) -> list[list[Prediction]]:
        jobs = [job for each in requests for job in each]
        is_large = any(job.model.network_bytes > LARGE_NETWORK_BYTES for job in jobs)
        if is_large or sum([job.cost for job in jobs]) > 2 * LIGHT_CALL:
            loop = asyncio.get_running_loop()
            predictions = iter(await loop.run_in_executor(self._light_thread, _explain, jobs))
        else:
            predictions = iter(_explain(jobs))
        return [[next(predictions) for _ in each] for each in requests]

    def close(self) -> None:
        self.turns.close()
        self._light_thread.shutdown(wait=False, cancel_futures=True)


def _slices(jobs: Sequence[Job]) -> Iterator[Sequence[Job]]:
    """Each is light, or else is one patient."""
    start = cost = 0
    for index, job in enumerate(jobs):
        if index > start and (index - start == SLICE or cost + job.cost > LIGHT_CALL):
            yield jobs[start:index]
            start, cost = index, 0
        cost += job.cost
    yield jobs[start:]


def _explain_alone(jobs: Sequence[Job]) -> list[Prediction]:
    if len(jobs) > 1:
        return _explain(jobs)
    (job,) = jobs
    return job.model.explain([job.bag], effects=job.effects, askings=[job.asking])


def _explain(jobs: Sequence[Job]) -> list[Prediction]:
    """With one call of each model."""
    alike = defaultdict(list)
    for job in jobs:
        alike[job.model, job.effects].append(job)
    scored = {}
    for (model, effects), some in alike.items():
        bags, askings = [job.bag for job in some], [job.asking for job in some]
        scored[model, effects] = iter(model.explain(bags, effects=effects, askings=askings))
    return [next(scored[job.model, job.effects]) for job in jobs]
