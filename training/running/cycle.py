"""One cycle: read the export, see what the log lacks, and send that."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx
import polars as pl

from aminet.errors import AminetError, TableError
from aminet.fields import MAX_NAME
from aminet.findings.encoder import Encoder
from aminet.model.manifest import Manifest
from aminet.model.store import ModelStore
from aminet.origins import Origin
from aminet.time import DAY, HOUR, Times, in_utc
from training.cli.client import ServiceError, ask, route_of
from training.cohort import history_findings
from training.cohort.samples import AppliedStudy
from training.cohort.study import AS_OF
from training.options import RunOptions, for_scoring
from training.running.due import (
    KEY,
    Period,
    changed,
    findings_of,
    followed_up,
    stays_of,
    take_census,
)
from training.running.export import Export, is_hourly, stale_hours
from training.sources.history import scratch_folder

PATIENCE_SECONDS = 600
PAGE, OUTCOMES_AT_ONCE = 5000, 1000
TOO_LARGE = ("batch_too_large", "body_too_large", "too_much_work")
LOGGED = pl.Schema(
    {
        "subject": pl.String,
        "encounter": pl.String,
        "as_of": pl.Int64,
        "id": pl.String,
        "version": pl.String,
        "outcome": pl.Boolean,
        "observed_at": pl.Int64,
    }
)
_NAMES = {"subject": "patient_id", "encounter": "encounter_id"}


def iso(time: int | None) -> str | None:
    return None if time is None else in_utc(time).isoformat()


class RunLog:
    def __init__(
        self, client: httpx.Client, model: str, every_minutes: float | None = None
    ) -> None:
        self._client, self.model, self._route = client, model, route_of(model)
        self._every_minutes = every_minutes

    def served(self) -> dict[str, Any]:
        return dict(self._ask("GET", self._route))

    def predictions(self, since: int) -> pl.DataFrame:
        """As `LOGGED`."""
        query, pages = {"since": iso(since), "limit": PAGE}, []
        sent = {_NAMES.get(name, name): pl.String() for name in LOGGED} | {"outcome": pl.Boolean()}
        while True:
            page = self._ask("GET", f"{self._route}/runs/predictions?{urlencode(query)}")
            pages.append(pl.DataFrame(page["predictions"], sent))
            if page["next"] is None:
                break
            query["after"] = page["next"]
        times = pl.col("as_of", "observed_at").str.to_datetime("%+", time_unit="us")
        logged = pl.concat(pages).with_columns(times.dt.epoch("us"))
        return logged.rename({theirs: ours for ours, theirs in _NAMES.items()})

    def predict(self, requests: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        """For each, a prediction or a problem."""
        try:
            yield from self._ask("POST", "/predict/batch", {"patients": requests})["results"]
        except ServiceError as error:
            if error.code not in TOO_LARGE or len(requests) == 1:
                raise
            half = len(requests) // 2
            yield from self.predict(requests[:half])
            yield from self.predict(requests[half:])

    def report(self, outcomes: pl.DataFrame) -> list[str]:
        """The code of each that was refused."""
        refused = []
        for some in outcomes.iter_slices(OUTCOMES_AT_ONCE):
            rows = [row | {"observed_at": iso(row["observed_at"])} for row in some.to_dicts()]
            answer = self._ask("POST", f"{self._route}/runs/outcomes", {"outcomes": rows})
            refused += [each["code"] for each in answer["refused"]]
        return refused

    def end_cycle(self, as_of: int, stays: pl.DataFrame, unscored: pl.DataFrame) -> None:
        listed = stays.rename(_NAMES).select(*_NAMES.values(), "open", "ended_at").to_dicts()
        ended = [row | {"ended_at": iso(row["ended_at"])} for row in listed]
        reasons = unscored.select(patient_id="subject", reason="reason", is_due="is_due").to_dicts()
        cycle = {"as_of": iso(as_of), "problem": None, "stays": ended, "unscored": reasons}
        self._ask("POST", f"{self._route}/runs", cycle | {"every_minutes": self._every_minutes})

    def fail_cycle(self, as_of: int, problem: str) -> None:
        cycle = {"as_of": iso(as_of), "problem": problem}
        self._ask("POST", f"{self._route}/runs", cycle)

    def _ask(self, method: str, path: str, body: object = None) -> Any:
        return ask(self._client, method, path, body, keyed=False, patience=PATIENCE_SECONDS)


PREDICTIONS_AT_ONCE = 200
RECENT = 7 * DAY  # For how long past its horizon a prediction's stay is still reported.
LONGEST_PROBLEM = 500
MISSING, EARLIER = "missing from the export", "the latest prediction fell due before --since"
_REFUSED = pl.Schema({name: LOGGED[name] for name in KEY} | {"code": pl.String()})
_QUOTED = re.compile(r"""(?<!\w)(['"])(.*?)\1(?!\w)""")


def run_cycle(
    log: RunLog,
    store: ModelStore,
    pinned: str | None,
    paths: Sequence[Path],
    given: Mapping[str, Any],
    period: Period,
) -> tuple[str, list[str]]:
    """What was done, in a line, and any warnings. A failure is told to the service, and raised.

    Args:
        pinned: A version. By default, whichever the service serves now.
        given: The user's options, over the version's.
    """
    served, known = log.served(), str(given)
    try:
        manifest = _manifest(store, log.model, pinned or served["version"], served["versions"])
        known += str(manifest.options) + str(list(manifest.vocabulary.result_spans))
        options = _options(manifest, given)
        with scratch_folder() as scratch:
            assert manifest.vocabulary.history is not None
            export = Export(paths, options, manifest.vocabulary.history, period.as_of, scratch)
            done = _Cycle(log, store, manifest, options, export, period).run()
    except (AminetError, OSError, pl.exceptions.PolarsError) as error:
        problem = _without_cells(_cause(error), known)
        with suppress(ServiceError):
            log.fail_cycle(period.as_of, problem[:LONGEST_PROBLEM])
        raise AminetError(problem) from None
    return done, [_without_cells(note, known) for note in dict.fromkeys(export.problems.notes())]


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
    options = RunOptions.of(for_scoring(manifest, given) | dict(given))
    if not (options.index and options.outcome):
        raise AminetError("This version has no study. Give [index] and [outcome] in a --config.")
    if options.look_back not in (None, history.look_back_days):
        raise AminetError("--look-back-days is the model's own, and cannot be changed.")
    if options.horizon != manifest.target.horizon_days:
        raise AminetError("--horizon-days is the model's own, and cannot be changed.")
    return options


class _Cycle:
    def __init__(
        self,
        log: RunLog,
        store: ModelStore,
        manifest: Manifest,
        options: RunOptions,
        export: Export,
        period: Period,
    ) -> None:
        self._log, self._store, self._manifest = log, store, manifest
        self._options, self._export, self._period = options, export, period
        self._study = export.study(options)
        history, spans = manifest.vocabulary.history, manifest.vocabulary.result_spans
        assert history is not None
        self._plan = history_findings.Plan.of(self._study, history, spans, options)
        self._recent = period.as_of - RECENT - round((options.horizon or 0) * DAY)

    def run(self) -> str:
        as_of = self._period.as_of
        logged = self._log.predictions(min(self._export.earliest, self._recent))
        logged = logged.filter(as_of >= AS_OF)
        due, current, followed = self._survey(logged)
        missing = self._missing(logged, followed)
        self._check_attendance(current, missing)

        made, refused = self._predict(due)
        logged = pl.concat([logged, made])
        followed = followed.join(logged, KEY, "semi", nulls_equal=True)
        outcomes = changed(followed, logged, as_of)
        unreported = self._log.report(outcomes)

        erased = refused.filter(code="erased")
        current = current.join(erased, "subject", "anti")
        unscored = _unscored(current, logged, refused, missing)
        self._log.end_cycle(as_of, self._stays(followed, current, missing), unscored)
        refusals = Counter([*refused["code"], *unreported])
        return (
            f"As of {self._export.clock.local(as_of):%Y-%m-%d %H:%M %Z}, {self._log.model}@"
            f"{self._manifest.version}: {len(current):,} current patients, {len(unscored):,} with "
            f"no risk. Sent {len(made):,} predictions and {len(outcomes) - len(unreported):,} "
            "outcomes." + "".join(f" Refused, {code}: {n:,}." for code, n in refusals.items())
        )

    def _survey(self, logged: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """The predictions that the log lacks, the current patients, and everyone's follow-up."""
        export, version = self._export, self._manifest.version
        studies = dict(self._studies(logged))
        due, current, followed = [], [], []
        now = Times.of([export.clock.place(self._period.as_of)])
        start = export.clock.look_back(now, self._plan.history.look_back_days).item()
        for events in export.shards():
            history_findings.judge_units(
                self._plan, events.filter(pl.col("time") >= start), export.problems
            )
            census = take_census(self._study, events, self._period, export.problems)
            current.append(census.current)
            due.append(census.due.join(logged, KEY, "anti", nulls_equal=True))
            for own, study in studies.items():
                made = [logged.filter(version=own)[KEY], *[due[-1][KEY]] * (own == version)]
                followed.append(followed_up(study, events, pl.concat(made)))
        export.problems.units.check()
        return pl.concat(due), pl.concat(current), pl.concat(followed)

    def _studies(self, logged: pl.DataFrame) -> Iterator[tuple[str, AppliedStudy]]:
        """A prediction's outcome is by its own version's horizon and codes."""
        yield self._manifest.version, self._study
        now = self._options
        for version in set(logged["version"]) - {self._manifest.version}:
            manifest = self._store.manifests(self._log.model)(version)
            rules = RunOptions.of(for_scoring(manifest, {}))
            is_same = (rules.outcome, rules.horizon) == (now.outcome, now.horizon)
            if is_same or not rules.outcome:
                yield version, self._study
                continue
            own = {"outcome", "horizon_days", "horizon_hours"}
            rules = now.model_copy(update={key: getattr(rules, key) for key in own})
            yield version, self._export.study(rules)

    def _missing(self, logged: pl.DataFrame, followed: pl.DataFrame) -> pl.DataFrame:
        """Those who were last known to be in a stay, and whom the export no longer has."""
        latest = logged.sort("as_of").unique("subject", keep="last")
        is_pending = pl.col("outcome").is_null() & pl.col("encounter").is_not_null()
        latest = latest.filter(is_pending, self._period.as_of - RECENT < AS_OF)
        is_in_stay = bool(self._options.index and self._options.index.at != "end")
        return latest.filter(is_in_stay).join(followed, KEY, "anti", nulls_equal=True)

    def _check_attendance(self, current: pl.DataFrame, missing: pl.DataFrame) -> None:
        """A file that was cut between two rows shows only in the patients that it lacks."""
        hours, problems = 2 * stale_hours(self._options), self._export.problems
        is_quiet = pl.col("last_event") < self._period.as_of - hours * HOUR
        quiet = len(current.filter("open", is_quiet)) if is_hourly(self._options) else 0
        lacking, everyone = quiet + len(missing), len(current) + len(missing)
        what = (
            f"{lacking:,} of {everyone:,} current patients are missing from it, or have no event "
            f"in the last {hours:g} hours"
        )
        if lacking > max(1, self._options.most_missing * everyone):
            raise TableError(
                f"{self._export.name} looks half written or stale: {what}. If that is as it should "
                "be, raise --most-missing or --stale-hours."
            )
        if lacking:
            problems.remarks.append(f"{self._export.name}: {what}.")

    def _predict(self, due: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """What was logged, as `LOGGED`, and what was refused, with its `code`."""
        manifest, export, version = self._manifest, self._export, self._manifest.version
        encoder = Encoder(manifest.vocabulary)
        common = {"model": self._log.model, "version": version, "origin": Origin.RUN}
        made, refused = [], []
        for events in export.shards() if len(due) else ():
            found = findings_of(self._plan, encoder, events, due, export.problems)
            while some := list(islice(found, PREDICTIONS_AT_ONCE)):
                requests = [
                    {"patient_id": patient, "encounter_id": stay, "as_of": iso(as_of)}
                    | common
                    | findings
                    for (patient, stay, as_of), findings in some
                ]
                for (key, _), answer in zip(some, self._log.predict(requests), strict=True):
                    if "id" in answer:
                        made.append((*key, answer["id"], version, None, None))
                    elif answer["status"] == 404 or answer["status"] >= 500:
                        raise ServiceError(f"The service cannot score: {answer['detail']}")
                    else:
                        refused.append((*key, answer["code"]))
        logged = pl.DataFrame(made, LOGGED, orient="row")
        return logged, pl.DataFrame(refused, _REFUSED, orient="row")

    def _stays(
        self, followed: pl.DataFrame, current: pl.DataFrame, missing: pl.DataFrame
    ) -> pl.DataFrame:
        assert self._options.outcome is not None
        stays = stays_of(followed, first_only=self._options.outcome.first)
        start = min(self._recent, self._period.since or self._recent)
        stays = stays.filter(pl.col("open") | (pl.max_horizontal("as_of", "ended_at") >= start))
        # Absence from an export is no discharge.
        others = [current[*KEY, "open"], missing.select(*KEY, open=True)]
        everyone = pl.concat([stays, *others], how="diagonal")
        everyone = everyone.filter(pl.col("subject").str.len_chars() <= MAX_NAME)
        return everyone.unique(["subject", "encounter"], keep="first")


def _unscored(
    current: pl.DataFrame, logged: pl.DataFrame, refused: pl.DataFrame, missing: pl.DataFrame
) -> pl.DataFrame:
    """Each `subject` whose latest prediction is not in the log, with the `reason`, and
    whether a prediction `is_due`."""
    without = current.join(logged, KEY, "anti", nulls_equal=True)
    without = without.join(refused, KEY, "left", nulls_equal=True)
    refusal = "refused: " + pl.col("code").str.replace_all("_", " ")
    reasons = [
        without.select(
            "subject",
            reason=pl.coalesce("excluded", refusal, pl.lit(EARLIER)),
            is_due=pl.col("excluded").is_null(),
        ),
        missing.join(current, "subject", "anti").select(
            "subject", reason=pl.lit(MISSING), is_due=True
        ),
    ]
    # An id that is too long for the service must not cost everyone else their cycle.
    return pl.concat(reasons).with_columns(pl.col("subject").str.head(MAX_NAME))
