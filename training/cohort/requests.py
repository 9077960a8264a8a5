"""A history's events as `/predict` takes them, for a replay. They are held in memory."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from aminet.events import ALWAYS, BIRTH, DAY, age_in_years, in_window, instant, moment_of, time_text
from aminet.findings.interpreter import matcher, with_marks
from training.options import CohortOptions
from training.runtime.progress import Progress
from training.sources.folders import scratch_folder
from training.sources.history import find_forms
from training.sources.shards import BUCKETS, Partitions
from training.sources.source import Problems, whole


class Requests:
    """`findings` and `look_back_days` are the served model's, as its vocabulary gives them."""

    def __init__(
        self,
        paths: Sequence[Path],
        options: CohortOptions,
        findings: Sequence[Mapping[str, Any]],
        look_back_days: float | None,
    ) -> None:
        self._look_back_days = look_back_days
        knows = matcher(code for each in findings for code in each.get("codes") or ())
        lasting = [each for each in findings if each.get("lasts")]
        names = [name for each in lasting for name in (*each["codes"], *each.get("aliases", ()))]
        with scratch_folder() as scratch:
            forms, _ = find_forms(paths, options, scratch, Problems(), knows)
            parts = (part.drop_nulls("subject") for form in forms for part in form.events())
            events = Partitions(scratch, parts, Progress()).read(0, BUCKETS - 1)
        code = pl.col("code")
        lasts = code.is_in([*filter(matcher(with_marks(names)), events["code"].unique()), BIRTH])
        events = events.with_columns(lasts=lasts).remove(code.str.starts_with("aminet|") & ~lasts)
        self._by_patient = events.partition_by("subject", as_dict=True)

    def of(self, patient: str, as_of: datetime, moved_to: datetime) -> dict[str, Any]:
        """`as_of` and the `events` known by then, all moved by whole days to near `moved_to`."""
        events, now = self._by_patient[pl.select(whole(pl.lit(patient))).item(),], instant(as_of)
        times, lasts = events["time"].to_numpy(), events["lasts"].to_numpy()
        counts = in_window(times, now, self._look_back_days)
        events = events.filter(counts | (lasts & in_window(times, now, None)))
        shift = (instant(moved_to) - now) // DAY * DAY
        moved = moment_of(now + shift)
        times, is_birth = events["time"].to_numpy(), (events["code"] == BIRTH).to_numpy()
        later = np.where(times == ALWAYS, ALWAYS, times + shift)
        # Leap days would change an age near a birthday, so births move to the middle of that age.
        is_birth = is_birth & (times != ALWAYS)
        ages = age_in_years(times[is_birth], np.full(is_birth.sum(), now))
        later[is_birth] = now + shift - np.round((ages + 0.5) * 365.25).astype(np.int64) * DAY
        events = events.with_columns(time=later)
        return {
            "as_of": (moved if now % DAY else moved.date()).isoformat(),
            "events": [
                {
                    "time": time_text(time),
                    "code": code,
                    "value": text if number is None else number,
                    "unit": unit,
                }
                for time, code, number, text, unit in events[
                    "time", "code", "number", "text", "unit"
                ].iter_rows()
            ],
        }
