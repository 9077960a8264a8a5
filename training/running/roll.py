"""The roll call that ends a cycle: who is in, who has left, who has no risk, and why.

A row that is absent is never a discharge. Whoever was in stays listed until the records, or a
person, say otherwise.
"""

from collections.abc import Iterator

import polars as pl

from aminet.fields import MAX_NAME
from aminet.time import DAY, HOUR
from training.cohort import study
from training.options import RunOptions
from training.running.due import KEY, NOT_YET, STARTED_AT, stays_of
from training.running.export import Export
from training.running.log import LastCycle
from training.running.quiet import usual_delay
from training.running.survey import Survey

LEFT_SHOWN = 12 * HOUR
# Nurses read these.
MISSING = "missing from the export"
UNPLACED = "is being charted, but their admission is missing or has a wrong date"
NO_RESULT, NO_RESULT_YET = "has no recent result", "has no result yet"
EARLIER = "was not scored when their risk fell due"
_WORDS = {
    study.TWO_BIRTHS: "has two dates of birth",
    study.TOO_YOUNG: "too young for this model",
    study.TOO_OLD: "too old for this model",
    study.TOO_NEW: "known here for too short a time",
    study.LACKING: "not in the group that this model is for",
    study.HAVING: "in a group that this model leaves out",
    study.NOTHING_YET: NO_RESULT_YET,
}
_STAY, _IS_IN = KEY[:2], pl.col("open") & pl.col("ended_at").is_null()


class Roll:
    def __init__(
        self, survey: Survey, last: LastCycle, options: RunOptions, recent: int, export: Export
    ) -> None:
        """Stays that ended before `recent` are forgotten."""
        assert options.outcome is not None
        self._survey, self._last, self._options = survey, last.stays, options
        self._as_of, self._current = survey.plan.study.records_end, survey.current
        stays = stays_of(survey.followed, first_only=options.outcome.first)
        self._stays = stays.filter(_IS_IN | (pl.max_horizontal("as_of", "ended_at") >= recent))
        missing = last.stays.filter(_IS_IN).join(stays, _STAY, "anti", nulls_equal=True)
        missing = missing.join(self._current, "subject", "anti")
        at = export.cancelled_at
        missing = missing.with_columns(
            ended_at=pl.when(at >= STARTED_AT.fill_null(0) - DAY).then(at)
        )
        self._missing, self._cancelled = missing.filter(_IS_IN), missing.remove(_IS_IN)
        self._recent, self._export = recent, export
        # Those who had left, and are in again with no sign of life since.
        back = last.stays.drop_nulls("ended_at").join(self._current, _STAY, nulls_equal=True)
        self._back = back.filter("open_right", pl.col("newest").fill_null(0) <= pl.col("ended_at"))
        self._back = self._back.join(stays.filter(_IS_IN), _STAY, "semi", nulls_equal=True)
        self._back = self._back.filter(
            not export.feed
        )  # That loses an end only when it is told to.

    def faults(self) -> Iterator[str]:
        """A file that was cut between two rows shows only in the patients that it lacks."""
        options, usual = self._options, self._survey.pace.usual_age_hours
        name = self._export.name
        gone = pl.concat([self._missing["subject"], self._survey.unplaced["subject"]]).n_unique()
        quiet, hours = 0, 2 * (usual or 0) + usual_delay(options) / HOUR
        if usual and options.interval_days:
            last_heard = pl.max_horizontal("newest", STARTED_AT, self._export.began_at)
            quiet = len(self._current.filter("open", last_heard < self._as_of - hours * HOUR))
        everyone = len(self._current) + gone
        if gone + quiet > max(1, options.most_missing * everyone):
            lacks = f", or have had no result for {hours:.0f} hours" * bool(quiet)
            yield (
                f"{name} looks half written or stale: {gone + quiet:,} of {everyone:,} current "
                f"patients have no stay in it{lacks}. If that is right, raise --most-missing."
            )
        if len(self._back) > 1 and options.most_missing < 1:
            yield f"{name} looks stale: it has lost the ends of {len(self._back):,} stays."

    def lists(
        self, logged: pl.DataFrame, refused: pl.DataFrame, *, is_faulty: bool
    ) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """The stays, the unscored and the patients, as the service takes them."""
        ended = self._last.join(self._back, _STAY, "semi", nulls_equal=True).filter(is_faulty)
        absent = pl.concat([ended["subject"], refused.filter(code="erased")["subject"]])
        current = self._current.remove(pl.col("subject").is_in(absent.implode()))
        everyone = [
            ended,
            self._stays,
            current.select(*_STAY, "open"),
            self._missing.with_columns(is_missing=True),
            self._cancelled.with_columns(open=False, ended_by=pl.lit("cancellation")),
            self._last.filter(pl.col("ended_at") >= self._recent),
        ]
        stays = pl.concat(everyone, how="diagonal").unique(_STAY, keep="first").drop("as_of")
        stays = stays.with_columns(pl.col("is_missing").fill_null(False), started_at=STARTED_AT)
        unscored = self._unscored(current, logged, refused)
        shown = [
            pl.concat([current["subject"], unscored["subject"]])
            .to_frame()
            .with_columns(is_current=True),
            stays.filter(pl.col("ended_at") > self._as_of - LEFT_SHOWN).select(
                "subject", is_current=False
            ),
        ]
        patients = pl.concat(shown).unique("subject", keep="first")
        patients = patients.join(self._export.shown(), "subject", "left")
        # An id that is too long for the service must not cost everyone else their cycle.
        fits = pl.col("subject").str.len_chars() <= MAX_NAME
        unscored = unscored.with_columns(pl.col("subject").str.head(MAX_NAME))
        return stays.filter(fits), unscored, patients.filter(fits)

    def _unscored(
        self, current: pl.DataFrame, logged: pl.DataFrame, refused: pl.DataFrame
    ) -> pl.DataFrame:
        """Each `subject` who has no current risk, with the `reason`, and whether one `is_due`."""
        excluded, is_blind = pl.col("excluded"), pl.col("is_blind")
        latest = logged.group_by(_STAY).agg(latest=pl.max("as_of"))
        found = current.join(latest, _STAY, "left", nulls_equal=True)
        found = found.join(refused.unique("subject")["subject", "code"], "subject", "left")
        is_wanted = excluded.is_null() | (excluded == NOT_YET)
        has_risk = is_wanted & (pl.col("latest") >= pl.col("as_of").fill_null(pl.col("latest")))
        usual = (self._survey.pace.usual_age_hours or 0) * HOUR
        is_new = (self._as_of - usual < STARTED_AT).fill_null(False)
        reason = pl.coalesce(
            pl.when(is_wanted & is_blind & is_new).then(pl.lit(NO_RESULT_YET)),
            pl.when(is_wanted & is_blind).then(pl.lit(NO_RESULT)),
            excluded.replace(_WORDS),
            "refused: " + pl.col("code").str.replace_all("_", " "),
            pl.lit(EARLIER),
        )
        reasons = [
            self._survey.unplaced.select("subject", reason=pl.lit(UNPLACED), is_due=True),
            self._missing.select("subject", reason=pl.lit(MISSING), is_due=True),
            found.filter(is_blind | ~has_risk.fill_null(False)).select(
                "subject", reason=reason, is_due=excluded.is_null() & ~(is_blind & is_new)
            ),
        ]
        return pl.concat(reasons).unique("subject", keep="first")
