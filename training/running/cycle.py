"""One cycle: read the export, see what the log lacks, and send that."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import polars as pl

from aminet.errors import AminetError
from aminet.fields import MAX_TEXT
from aminet.findings.encoder import Encoder
from aminet.model.manifest import Manifest
from aminet.model.store import ModelStore
from aminet.origins import Origin
from aminet.time import DAY, HOUR, in_utc
from training.address import Location
from training.cli.client import ServiceError
from training.cohort.samples import AppliedStudy
from training.cohort.study import AS_OF
from training.options import RunOptions, for_scoring
from training.running.codes import unmatched
from training.running.due import KEY, Period, changed, findings_of
from training.running.export import Export
from training.running.log import LOGGED, LastCycle, RunLog, iso
from training.running.quiet import compared_days, usual_delay
from training.running.roll import Roll
from training.running.survey import Survey
from training.sources.history import scratch_folder
from training.sources.source import Window

PREDICTIONS_AT_ONCE = 200
RECENT = 7 * DAY  # For how long past its horizon a prediction's outcome may still be corrected.
_REFUSED = pl.Schema({name: LOGGED[name] for name in KEY} | {"code": pl.String()})
_QUOTED = re.compile(r"""(?<!\w)(['"])(.*?)\1(?!\w)""")
NO_OUTCOMES = (
    "The export never shows the [outcome]'s codes, so no outcome is reported. If there have been "
    "events, add their records."
)


class Done(NamedTuple):
    summary: str
    warnings: list[str]
    problem: str | None  # Of an export that was used all the same.


def run_cycle(
    log: RunLog,
    store: ModelStore,
    pinned: str | None,
    paths: Sequence[Location],
    given: Mapping[str, Any],
    period: Period,
) -> Done:
    """A failure is told to the service, and raised.

    Args:
        pinned: A version. By default, whichever the service serves now.
        given: The user's options, over the version's.
    """
    last, served, known = log.last_cycle(), log.served(), str(given)
    try:
        manifest = _manifest(store, log.model, pinned or served["version"], served["versions"])
        known += str(manifest.options) + str(list(manifest.vocabulary.result_spans))
        options = _options(manifest, given)
        with scratch_folder() as scratch:
            # A cycle as of an earlier time fills the log, and has nothing to do with today's lists.
            is_earlier = last.as_of is not None and period.as_of < last.as_of
            others = set(last.stays.filter(period.as_of + DAY > (last.as_of or 0))["subject"])
            last = LastCycle(None, None, None, last.stays.clear()) if is_earlier else last
            if period.since is None:
                period = period._replace(since=_gap_start(last, options))
            horizon = round((options.horizon or 0) * DAY)
            recent = min(period.as_of, period.since or period.as_of) - RECENT - horizon
            window = _window(options, period.as_of, recent, others)
            export = Export(paths, options, manifest, period.as_of, scratch, window)
            if feed := export.feed:
                export.problems.remarks += unmatched(feed, export.codes, manifest, options)
                others = {feed.merged.get(id, id) for id in others}
                last = last._replace(
                    stays=last.stays.remove(pl.col("subject").is_in(list(feed.merged)))
                )
            cycle = _Cycle(log, store, manifest, options, export, last)
            summary, problem = cycle.run(period, recent, others)
    except (AminetError, OSError, pl.exceptions.PolarsError) as error:
        problem = _without_cells(_cause(error), known)
        with suppress(ServiceError):
            log.end_cycle(period.as_of, problem=problem[:MAX_TEXT])
        raise AminetError(problem) from None
    notes = dict.fromkeys(export.problems.notes())
    return Done(summary, [_without_cells(note, known) for note in notes], problem)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.filename or 'A file'}: {error.strerror or error}."
    if isinstance(error, AminetError):
        return str(error)
    return f"The export cannot be read ({type(error).__name__}). Try `training.score` on it."


def _without_cells(message: str, known: str) -> str:
    """The readers quote what they cannot read. Only what the options also say may be shown."""

    def shown(quoted: re.Match[str]) -> str:
        is_key = message[: quoted.start()].endswith("[events.")
        return quoted[0] if is_key or f"'{quoted[2]}'" in known else "'…'"

    hidden = _QUOTED.sub(shown, message)
    return hidden if hidden == message else f"{hidden} `training.score` shows what '…' hides."


def _manifest(store: ModelStore, name: str, version: str, served: Sequence[str]) -> Manifest:
    if version not in served:
        raise AminetError(f"The service does not have {name}@{version}.")
    if version not in store.versions(name):
        raise AminetError(
            f"The service serves {name}@{version}, which is not in this models folder. "
            "Give the service's own with --models-dir."
        )
    return store.manifests(name)(version)


def _options(manifest: Manifest, given: Mapping[str, Any]) -> RunOptions:
    history = manifest.vocabulary.history
    if not history:
        raise AminetError("This model was trained on a table, so it cannot read a history.")
    stored, files = for_scoring(manifest, given), given.get("events")
    if isinstance(files, dict) and all(list(own) == ["show"] for own in files.values()):
        # Names and beds are added to the version's files, and replace none.
        own = manifest.options.get("events", {})
        given = {**given, "events": own | {key: own.get(key, {}) | files[key] for key in files}}
    options = RunOptions.of(stored | dict(given)).beside(manifest.vocabulary)
    if not (options.index and options.outcome):
        raise AminetError("This version has no study. Give [index] and [outcome] in a --config.")
    if options.look_back not in (None, history.look_back_days):
        raise AminetError("--look-back-days is the model's own, and cannot be changed.")
    if options.horizon != manifest.target.horizon_days:
        raise AminetError("--horizon-days is the model's own, and cannot be changed.")
    return options


def _gap_start(last: LastCycle, options: RunOptions) -> int | None:
    """A prediction that is made only once is still wanted if its event was charted late."""
    if last.began_at is None or last.complete_until is None:
        return None
    return max(last.began_at, last.complete_until - RECENT * (not options.interval_days))


def _window(options: RunOptions, as_of: int, recent: int, patients: Collection[str]) -> Window:
    assert options.index is not None
    since = min(recent, as_of - compared_days(options)[-1] * DAY - usual_delay(options))
    lead = round(
        ((options.index.after_hours or 0) + max(options.lag_hours.values(), default=0)) * HOUR
    )
    needs_all = options.look_back is None or options.index.prior_days
    start = since - lead - round((options.look_back or 0) * DAY)
    return Window(
        since=in_utc(since - lead).date(),
        until=in_utc(as_of).date(),
        patients=patients,
        # Outside stays, a study may repeat for patients who have not been seen for years.
        is_by_patient=options.predicts_in_stays or not options.interval_days,
        as_of=as_of,
        look_back_start=None if needs_all else in_utc(start).date(),
    )


class _Cycle:
    def __init__(
        self,
        log: RunLog,
        store: ModelStore,
        manifest: Manifest,
        options: RunOptions,
        export: Export,
        last: LastCycle,
    ) -> None:
        self._log, self._store, self._manifest = log, store, manifest
        self._options, self._export, self._last = options, export, last

    def run(self, period: Period, recent: int, known: Collection[str]) -> tuple[str, str | None]:
        """What was done, in a line, and the export's problem.

        Args:
            recent: Older predictions' outcomes are settled.
            known: The last cycle's patients.
        """
        options, export, as_of = self._options, self._export, period.as_of
        is_settled = bool(options.interval_days and options.horizon)
        logged = self._log.predictions(recent, of_open_stays=not is_settled)
        logged = logged.filter(as_of >= AS_OF).sort("id")
        survey = Survey(self._manifest, options, export, period, self._studies(logged))
        survey.take(logged, self._last, known)
        roll = Roll(survey, self._last, options, recent, export)
        problem = " ".join([*export.faults, *survey.faults(), *roll.faults()]) or None

        # What has no results now may have them once the export is mended, and is made up then.
        made, refused = self._predict(survey, survey.due.remove(pl.col("is_blind") & bool(problem)))
        logged = pl.concat([logged, made])
        outcomes = self._outcomes(survey, logged.remove("interim"), are_wanted=not problem)
        unreported = self._log.report(outcomes)

        stays, unscored, patients = roll.lists(logged, refused, is_faulty=bool(problem))
        self._log.end_cycle(
            as_of,
            fault=problem and problem[:MAX_TEXT],
            records_until={name: iso(time) for name, time in sorted(export.records_until.items())},
            stays=stays,
            unscored=unscored,
            patients=patients,
        )
        refusals, interim = Counter([*refused["code"], *unreported]), made["interim"].sum()
        summary = (
            f"As of {export.clock.local(as_of):%Y-%m-%d %H:%M %Z}, {self._log.model}@"
            f"{self._manifest.version}: {patients['is_current'].sum():,} current patients, "
            f"{len(unscored):,} with no risk. Sent {len(made) - interim:,} predictions and "
            f"{len(outcomes) - len(unreported):,} outcomes."
        )
        summary += f" Also {interim:,} interim predictions." * bool(interim)
        return summary + "".join(f" Refused, {c}: {n:,}." for c, n in refusals.items()), problem

    def _studies(self, logged: pl.DataFrame) -> dict[str, AppliedStudy]:
        """By version. A prediction's outcome is by its own version's horizon and codes."""
        now, active = self._options, self._manifest.version
        studies = {active: self._export.study(now)}
        for version in set(logged["version"]) - {active}:
            manifest = self._store.manifests(self._log.model)(version)
            rules, studies[version] = RunOptions.of(for_scoring(manifest, {})), studies[active]
            if rules.outcome and (rules.outcome, rules.horizon) != (now.outcome, now.horizon):
                own = {
                    key: getattr(rules, key) for key in ("outcome", "horizon_days", "horizon_hours")
                }
                studies[version] = self._export.study(now.model_copy(update=own))
        return studies

    def _outcomes(self, survey: Survey, logged: pl.DataFrame, *, are_wanted: bool) -> pl.DataFrame:
        codes, options = survey.plan.study.codes, self._options
        if not codes["[outcome]"]:
            self._export.problems.remarks.append(NO_OUTCOMES)
        assert options.outcome is not None
        is_in_stays_row = options.outcome.during_stay and any(
            all(own.times.keys() & set(codes[key]) for key in ("[outcome]", "[stay] start"))
            for own in options.events.values()
        )
        followed = survey.followed.filter(are_wanted and bool(codes["[outcome]"]))
        return changed(
            followed,
            logged,
            self._export.as_of,
            absence_tells=is_in_stays_row or bool(self._export.feed),
        )

    def _predict(self, survey: Survey, due: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """What was logged, as `LOGGED`, and what was refused, with its `code`."""
        export, version = self._export, self._manifest.version
        encoder = Encoder(self._manifest.vocabulary)
        common = {"model": self._log.model, "version": version, "origin": Origin.RUN}
        made, refused = [], []
        for events in export.shards() if len(due) else ():
            found = findings_of(survey.plan, encoder, events, due, export.problems)
            while some := list(islice(found, PREDICTIONS_AT_ONCE)):
                requests = [common | _whose(row) | findings for row, findings in some]
                for (row, _), answer in zip(some, self._log.predict(requests), strict=True):
                    if "id" in answer:
                        made.append(row | {"id": answer["id"], "version": version})
                    elif answer["status"] == 404 or answer["status"] >= 500:
                        raise ServiceError(f"The service cannot score: {answer['detail']}")
                    else:
                        refused.append(row | {"code": answer["code"]})
        return pl.DataFrame(made, LOGGED), pl.DataFrame(refused, _REFUSED)


def _whose(row: Mapping[str, Any]) -> dict[str, Any]:
    run = {name: row[name] for name in ("interim", "basis", "is_blind")}
    run["observed_at"] = iso(row["newest"])
    run["ages"] = {age["concept"]: age["seconds"] for age in row["ages"] or ()}
    whose = {"patient_id": row["subject"], "encounter_id": row["encounter"]}
    return whose | {"as_of": iso(row["as_of"]), "run": run}
