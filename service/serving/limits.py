"""Admission control: what one request may ask of a worker, and what all of them may at once."""

from dataclasses import dataclass
from typing import Self

from service.errors import RefusalError
from service.settings import Settings

# Work is counted in pairs of findings, as self-attention's is.
MOST_WORK = 300_000_000
MOST_ANSWER_BYTES = 32 * 2**20
MOST_UNKNOWN = 200_000


@dataclass(eq=False)
class Quota:
    per_request: int
    per_worker: int
    exempt: int = 0  # A request that takes no more is never shed for what others hold.
    held: int = 0


class Limits:
    def __init__(self, settings: Settings) -> None:
        # Limits of size grow in step for an operator who allows larger bodies or batches.
        sizes = ("max_body_bytes", "max_batch")
        scale = max(1.0, *(getattr(settings, s) / Settings.model_fields[s].default for s in sizes))
        patients = max(settings.max_waiting, settings.max_batch)
        self.patients = Quota(patients, patients)
        self.work = Quota(MOST_WORK, 4 * MOST_WORK, exempt=MOST_WORK // 100)
        answer_bytes, unknown = int(scale * MOST_ANSWER_BYTES), int(scale * MOST_UNKNOWN)
        self.answer_bytes = Quota(answer_bytes, 3 * answer_bytes // 2, exempt=2**21)
        self.unknown = Quota(unknown, 3 * unknown // 2, exempt=MOST_UNKNOWN // 100)


class Admission:
    """One request's share of the limits, which it holds until its `with` block ends."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._taken = limits, dict[Quota, int]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for quota, taken in self._taken.items():
            quota.held -= taken

    def add_patients(self, count: int) -> None:
        self._take(self._limits.patients, count, "Send at most {:,} patients at a time.")

    def add_work(self, work: int, advice: str) -> None:
        self._take(self._limits.work, work, advice)

    def add_answer_bytes(self, count: int) -> None:
        advice = "The answer would be over {:,} bytes. Send fewer patients at a time."
        self._take(self._limits.answer_bytes, count, advice)

    def add_unknown(self, count: int) -> None:
        advice = (
            "Over {:,} of these findings are unknown to the model. "
            "Leave them out, or send fewer patients at a time."
        )
        self._take(self._limits.unknown, count, advice)

    def _take(self, quota: Quota, amount: int, advice: str) -> None:
        """The one rule. A request past its own limit is refused for good, and one that
        overfills the worker is shed, to be tried again."""
        taken = self._taken[quota] = self._taken.get(quota, 0) + amount
        quota.held += amount
        if taken > quota.per_request:
            raise RefusalError("too_much_work", advice.format(quota.per_request))
        if amount and taken > quota.exempt and quota.held > quota.per_worker:
            raise RefusalError("overloaded", "Too much is waiting at once. Try again shortly.")
