"""One pass over an export: who is current, what is due, how it turned out, and what is lacking.

Each cycle checks the logged predictions until a week after their horizon, by the study of the
version that made each. `--since` reaches further back. It takes the records to be complete up to
the as-of time.

What the records show decides what it reports:

- The event, within the horizon: `true`, dated at the event.
- The horizon has passed without it: `false`, dated at the horizon's end.
- Under `during_stay`, a discharge or death without it: `false`, dated then, and final.
- Otherwise, a death without it: `false`, as a competing event.
- An observation period that closed early: `false`, dated then, which counts as censored.
- A correction: the new outcome.
- That the prediction came after the event or the stay, or that the study leaves the patient out: no
  outcome, withdrawing any earlier one.
- Nothing of the patient or their stay, or no longer their event: no change. A blanked cell in the
  stay's own row is a correction.
- The outcome's codes for nobody at all: no outcomes, with a warning.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from aminet.codes import DEATH, matcher
from aminet.errors import TableError
from aminet.model.manifest import Manifest
from aminet.time import ALWAYS, DAY, HOUR, Times
from training.cohort import history_findings
from training.cohort.results import (
    AT,
    dated_concepts,
    in_a_stay,
    look_back_start,
    newest_results,
    reach_of,
    results_in,
)
from training.cohort.samples import AppliedStudy
from training.cohort.study import AS_OF, AS_OF_END, KNOWN, by_patient, dated
from training.options import RunOptions
from training.running.due import (
    KEY,
    STARTED_AT,
    Census,
    Period,
    followed_up,
    interim_of,
    take_census,
    with_evidence,
)
from training.running.export import Export
from training.running.log import LastCycle
from training.running.quiet import Streams, is_far_rarer, pace_of, shares_of
from training.sources.source import Problems

AROUND_A_STAY = 2 * HOUR  # A patient may be charted so long before or after theirs.
CHARTED_WITHIN = DAY


class Survey:
    """`take` fills its frames.

    Attributes:
        due: The predictions that the log lacks, as `with_evidence` gives them. Each is `interim`
            or not, and `is_blind` if it has no result where training's nearly always had one.
        current: As in a `Census`, with when each patient's `newest` result was taken, whether
            their latest prediction `is_blind`, and its `reach`.
        followed: As `followed_up` gives it, for the log's predictions and the last cycle's stays.
        unplaced: Each `subject` who is being charted, `since` some time, and has no stay.
    """

    def __init__(
        self,
        manifest: Manifest,
        options: RunOptions,
        export: Export,
        period: Period,
        studies: Mapping[str, AppliedStudy],
    ) -> None:
        self._options, self._export, self._period = options, export, period
        self._studies, self._version = studies, manifest.version
        vocabulary, study = manifest.vocabulary, studies[manifest.version]
        assert vocabulary.history is not None
        self.plan = history_findings.Plan.of(study, vocabulary.history, vocabulary, options)
        is_dropped, names = matcher(options.drop), {f.name for f in vocabulary.findings}
        self._concepts = [
            concept
            for concept in dated_concepts(vocabulary.history, names)
            if not any(map(is_dropped, [concept.name, *concept.codes]))
        ]
        self.pace = pace_of(manifest, options, self._concepts)
        shares = shares_of(manifest, self._concepts)
        self._streams = Streams(self.pace, shares, options, export.sources, period.as_of)
        self._present = Counter[str]()
        needs_results = bool(options.interval_days) and self.pace.usual_age_hours is not None
        self._is_blind = pl.col("newest").is_null() & needs_results

    def take(self, logged: pl.DataFrame, last: LastCycle, known: Collection[str]) -> None:
        """Raises if the export is too short, or has none of the run's `known` patients."""
        export, plan = self._export, self.plan
        now = Times.of([export.clock.place(self._period.as_of)])
        start = export.clock.look_back(now, plan.history.look_back_days).item()
        was_open = last.stays.filter("open", pl.col("ended_at").is_null())
        was_open = was_open.select(*KEY[:2], as_of=pl.lit(last.as_of, pl.Int64))
        parts, is_known = defaultdict[str, list[pl.DataFrame]](list), len(set(known)) < 2
        for events in export.shards():
            recent = events.filter(pl.col("time") >= start)
            history_findings.judge_units(plan, recent, export.problems)
            is_known = is_known or events["subject"].is_in(list(known)).any()
            for name, part in self._of_shard(events, logged, was_open):
                parts[name].append(part)
        export.problems.units.check()
        self.due, self.current, self.followed, self.unplaced = (
            pl.concat(parts[name]) for name in ("due", "current", "followed", "unplaced")
        )
        if self._options.most_missing < 1:
            self._check_reach()
            if not is_known:
                raise TableError(
                    f"{export.name} has none of the patients of this run's last cycle. If it is "
                    "another ward's export, give it a --run-name. If they have all gone, run once "
                    "with --most-missing 1."
                )

    def faults(self) -> Iterator[str]:
        scored, since = len(self.current.drop_nulls("as_of")), self.unplaced["since"].to_numpy()
        return self._streams.faults(self._present, scored, since, self._export.clock)

    def _of_shard(
        self, events: pl.DataFrame, logged: pl.DataFrame, was_open: pl.DataFrame
    ) -> Iterator[tuple[str, pl.DataFrame]]:
        plan, study = self.plan, self.plan.study
        census = take_census(study, events, self._period, self._export.problems)
        due = census.due.join(logged.remove("interim"), KEY, "anti", nulls_equal=True)
        is_wanted = pl.col("subject").is_in(
            pl.concat([due["subject"], census.current["subject"]]).implode()
        )
        results = results_in(
            plan, events.filter(is_wanted | (self._streams.since <= KNOWN)), self._concepts
        )
        stays = study.stays(events, Problems())
        keys = ["[stay] start", "[stay] end"] if study.rules.stay else ["[index]"]
        of_stays = dated(events, [code for key in keys for code in study.codes.get(key, ())])
        of_stays = of_stays.select("subject", "source", "resource", at=KNOWN)
        watched = stays.select(pl.col("start", "end").clip(self._export.began_at))
        self._streams.add(results, of_stays, watched)
        yield "unplaced", self._unplaced(events, results, stays)

        results = results.filter(is_wanted)
        due = with_evidence(plan, due, results).with_columns(interim=False)
        made = pl.concat([frame.select(*KEY, "basis") for frame in (logged, due)])
        interim = with_evidence(plan, interim_of(plan, census.current, made, results), results)
        both = pl.concat([due, interim.drop_nulls("newest").with_columns(interim=True)])
        yield "due", both.with_columns(is_blind=self._is_blind)
        yield "current", self._current(census, results, stays)
        for version, own in self._studies.items():
            wanted = [logged.filter(version=version)[KEY]]
            wanted += [both[KEY], was_open] * (version == self._version)
            yield "followed", followed_up(own, events, pl.concat(wanted).unique())

    def _current(self, census: Census, results: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
        """A prediction that repeats is judged as of now."""
        plan, now = self.plan, pl.lit(self._period.as_of, pl.Int64)
        as_of = now if self._options.interval_days else AS_OF.fill_null(now)
        found = census.current.select("subject", as_of=as_of, stay_start=STARTED_AT)
        found = found.with_columns(as_of_end=AS_OF)
        windows = found.filter(census.current["as_of"].is_not_null()).join(results, "subject")
        own = windows.filter(AT.is_between(look_back_start(plan), AS_OF_END))
        self._present.update(own["subject", "concept"].unique()["concept"])
        found = found.select(
            newest=newest_results(plan, found, results), reach=reach_of(plan, found, results)
        )
        return census.current.hstack(found).with_columns(is_blind=self._is_blind)

    def _unplaced(
        self, events: pl.DataFrame, results: pl.DataFrame, stays: pl.DataFrame
    ) -> pl.DataFrame:
        of_stays = [name for name, own in self.pace.concepts.items() if own.only_in_stays]
        charted = results.filter(pl.col("concept").is_in(of_stays), self._options.most_missing < 1)
        outside = charted.filter(~in_a_stay(charted, stays, AROUND_A_STAY))
        start = pl.col("start")
        found = outside.group_by("subject").agg(since=start.min(), last=start.max())
        last_stay = pl.lit(by_patient(found, stays, pl.col("end").max())).fill_null(ALWAYS)
        since = last_stay, self._export.cancelled_at, self._period.as_of - CHARTED_WITHIN
        found = found.filter(pl.col("last") > pl.max_horizontal(since))
        return found.join(dated(events, [DEATH]), "subject", "anti").drop("last")

    def _check_reach(self) -> None:
        reach = self.current.drop_nulls("as_of")["reach"]
        for days, share in self.pace.reach:
            count = int((reach > days).sum())
            if is_far_rarer(count, len(reach), share):
                raise TableError(
                    f"{self._export.name} does not reach back far enough: {count:,} of "
                    f"{len(reach):,} current patients have an event over {days:g} days old, where "
                    f"{share:.0%} had in training. Export each patient's whole look-back. If it is "
                    "all there, give --most-missing 1."
                )
