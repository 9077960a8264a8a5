"""Keeps each model's report fresh, away from the path of any prediction."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain

from aminet.errors import ModelError, RefusalError
from aminet.model.manifest import Manifest
from aminet.model.scorer import Model, read_manifest
from aminet.model.store import Shadow, went_live_at
from aminet.origins import unreal_origins
from service.db import feed, ids, monitoring, runs
from service.db.database import MONITORING_SECONDS, Database
from service.db.engine import Connection
from service.db.logged import VersionLog, documents
from service.logs import describe, log
from service.metrics import Metrics
from service.monitoring.drift import Window, drift
from service.monitoring.performance import performance, since_live, subgroups
from service.monitoring.report import (
    Comparison,
    Figures,
    Performance,
    Report,
    ReportStatus,
    Scored,
    ServiceHealth,
    Traffic,
)
from service.monitoring.shadow import compare
from service.monitoring.tally import Tally
from service.monitoring.traffic import HOUR, Situation, alarm_of, service_health, traffic
from service.outcomes import visits
from service.serving.registry import Registry
from service.settings import Settings

OLDEST_SECONDS = 55
STALE_SECONDS = OLDEST_SECONDS + MONITORING_SECONDS  # Past the time that a renewal may take.
MOST_OTHER_VERSIONS = 8


class Monitor:
    def __init__(
        self, settings: Settings, registry: Registry, database: Database, metrics: Metrics
    ) -> None:
        self._settings, self._registry, self._database = settings, registry, database
        self._metrics = metrics
        self._reports: dict[str, tuple[str, Figures]] = {}  # By model: the setup, and its figures.
        self._renewing = asyncio.Lock()
        self._cycles: Mapping[str, Mapping[str, runs.Cycle]] = {}
        self._left_by_runs: Mapping[tuple[str, str], Counter[str]] = {}
        self._broken: set[str] = set()
        self.feed: list[feed.Count] = []
        self.tally = Tally(database)

    def count_unscored(
        self, name: str | None, cause: str, count: int = 1, *, is_whole: bool = True
    ) -> None:
        """`name` is whatever the request gave as its model. Only one of ours is kept."""
        model = name if name and self._registry.has(name) else monitoring.UNASSIGNED
        self.tally.add(model, cause, count, is_whole=is_whole)

    async def refresh_runs(self) -> None:
        with suppress(RefusalError):
            self._cycles = await self._database.reader.run(runs.cycles)
            self.feed = await self._database.reader.run(feed.counts)
            if self._cycles:
                self._left_by_runs = await self._database.reader.run(runs.unscored_counts)
        for model, cycles in self._cycles.items():
            times = (cycle.succeeded_at for cycle in cycles.values())
            seconds = min(time.timestamp() if time else 0 for time in times)
            self._metrics.run_succeeded.labels(model).set(seconds)

    async def refresh_refusals(self) -> None:
        await self.tally.refresh()
        await self._find_broken()

    async def _find_broken(self) -> None:
        """A feed is broken if nobody has been scored since its latest few refusals."""
        counts, names, since = self.tally.counts(), list(self._registry.active), {}
        for model in (*names, monitoring.UNASSIGNED):
            if (own := monitoring.latest(counts, model)).total() >= monitoring.IN_A_ROW:
                since[model] = min(own).slot_end

        def read(connection: Connection) -> set[str]:
            left_out = unreal_origins(replays_count=self._settings.monitor_replays)
            last = {n: VersionLog(connection, n, "", left_out).last_of_model() for n in names}
            seconds = {name: time.timestamp() if time else 0 for name, time in last.items()}
            seconds[monitoring.UNASSIGNED] = max(seconds.values(), default=0)
            return {model for model, first in since.items() if seconds[model] < first}

        with suppress(RefusalError):
            self._broken = await self._database.reader.run(read) if since else set()

    def refusals(self, name: str, *, with_unread: bool) -> list[str]:
        """Why the model's patients may be missing. A request that was not read may be one."""
        rows = (row for row in self.traffic(name).unscored if row.is_alarming)
        wanted = (r for r in rows if r.model or (with_unread and r.cause != "model_not_found"))
        return [alarm_of(row).message for row in wanted]

    def service(self) -> ServiceHealth:
        return service_health(self._situation(monitoring.UNASSIGNED))

    def traffic(self, name: str) -> Traffic:
        return traffic(self._situation(name))

    def _situation(self, name: str) -> Situation:
        """As of now, from what is at hand."""
        scored = {model: figures.scored for model, (_, figures) in self._reports.items()}
        served = [each for model, each in scored.items() if model in self._registry.active]
        cycles = self._cycles.get(name, {})
        return Situation(
            model=name,
            now=ids.now(),
            scored=scored.get(name, Scored()),
            scored_by_all=Scored(hour=sum(s.hour for s in served), day=sum(s.day for s in served)),
            refused=self.tally.counts(),
            silent_hours=self._settings.silent_hours,
            is_database_down=not self._database.writable,
            is_faulty=name in self._registry.faults,
            broken=self._broken,
            cycles=cycles,
            feed=self.feed,
            left_by_runs={run: self._left_by_runs.get((name, run), Counter()) for run in cycles},
        )

    def current(self) -> tuple[list[Figures], dict[tuple[str, str], Traffic]]:
        """The figures at hand, and the traffic by model and version. A scrape asks nothing of the
        database."""
        active = self._registry.active
        held = [figures for model in active.values() if (figures := self._held(model))]
        served = [(name, model.manifest.version) for name, model in active.items()]
        served += [(name, "") for name in self._registry.unloadable]
        return held, {(name, version): self.traffic(name) for name, version in served}

    async def report(self, model: Model) -> Report:
        """Old figures are better than none, as `traffic` says what is wrong."""
        try:
            if self._database.writable or not self._held(model):
                await self._freshen(model)
                await self._find_broken()
                if any(row.is_alarming for row in self.traffic(model.manifest.name).unscored):
                    await self._recount(model)
        except Exception as error:
            if not self._held(model):
                raise
            log.error("monitoring_failed", model=model.manifest.name, **describe(error))
        _, figures = self._reports[model.manifest.name]
        is_stale = (ids.now() - figures.computed_at).total_seconds() > STALE_SECONDS
        now = self.traffic(model.manifest.name)
        status = _status(figures, now, is_stale=is_stale)
        return Report(
            **dict(figures), status=status, is_stale=is_stale, traffic=now, service=self.service()
        )

    async def _freshen(self, model: Model) -> None:
        await self._fetch(model)
        if not self._held(model, OLDEST_SECONDS):
            async with self._renewing:
                if not self._held(model, OLDEST_SECONDS):
                    await self._renew(model)

    async def _recount(self, model: Model) -> None:
        """Refusals are current, so a share of older counts would make much of a batch's few."""

        def count(connection: Connection) -> Scored:
            return self._scored(self._log(connection, model.manifest), ids.now())

        scored = await self._database.monitor.run(count)
        setup, figures = self._reports[model.manifest.name]
        self._reports[model.manifest.name] = setup, figures.model_copy(update={"scored": scored})

    async def poll(self) -> None:
        for model in self._registry.active.values():
            seconds = self._pause(model)
            if self._held(model, seconds) or not self._database.writable:
                continue
            try:
                await self._fetch(model)
                claim = partial(monitoring.claim, setup=self._setup(model), seconds=seconds)
                if not self._held(model, seconds) and await self._database.writer.run(claim):
                    async with self._renewing:
                        await self._renew(model)
            except RefusalError:
                return  # The database's failure is already logged and counted.
            except Exception as error:
                log.error("monitoring_failed", model=model.manifest.name, **describe(error))

    def _pause(self, model: Model) -> float:
        """Seconds between refreshes. A large one holds the GIL for longer, so it is rarer."""
        records = held.performance.records if (held := self._held(model)) else 0
        return self._settings.monitoring_seconds * max(records / visits.MOST_OUTCOMES, 1)

    def _shadow(self, model: Model) -> Shadow | None:
        return self._registry.shadows.get(model.manifest.name)

    def _setup(self, model: Model) -> str:
        shadow = self._shadow(model)
        beside = f" {shadow.version} {shadow.since.isoformat()}" if shadow else ""
        return f"{model.manifest.name} {model.manifest.version}{beside}"

    def _held(self, model: Model, seconds: float = float("inf")) -> Figures | None:
        setup, report = self._reports.get(model.manifest.name, (None, None))
        if report is None or setup != self._setup(model):
            return None
        return report if (ids.now() - report.computed_at).total_seconds() < seconds else None

    async def _fetch(self, model: Model) -> None:
        held, setup = self._held(model), self._setup(model)
        newer = partial(monitoring.newer, setup=setup, than=held.computed_at if held else None)
        if text := await self._database.reader.run(newer):
            # One that another release wrote may not fit, and is soon replaced.
            with suppress(ValueError):
                self._reports[model.manifest.name] = setup, Figures.model_validate_json(text)

    async def _renew(self, model: Model) -> None:
        setup, shadow = self._setup(model), self._shadow(model)
        report, scores = await self._database.monitor.run(partial(self._compute, model, shadow))
        self._reports[model.manifest.name] = setup, report

        def save(connection: Connection) -> None:
            monitoring.save(connection, setup, report.computed_at, report.model_dump_json())
            if shadow:
                monitoring.save_shadow_scores(connection, shadow.version, scores)

        with suppress(RefusalError):
            await self._database.writer.run(save)

    def _log(self, connection: Connection, manifest: Manifest) -> VersionLog:
        left_out = unreal_origins(replays_count=self._settings.monitor_replays)
        return VersionLog(connection, manifest.name, manifest.version, left_out)

    def _labelled(self, connection: Connection, manifest: Manifest) -> visits.Labelled:
        days = self._settings.performance_days
        return visits.labelled(self._log(connection, manifest), manifest, ids.now(), days)

    def _compute(
        self, model: Model, shadow: Shadow | None, connection: Connection
    ) -> tuple[Figures, dict[str, monitoring.ShadowScore]]:
        settings, manifest, now = self._settings, model.manifest, ids.now()
        labelled, since = self._labelled(connection, manifest), now - timedelta(settings.drift_days)
        logged = self._log(connection, manifest)
        recent = visits.recent(logged, since, settings.drift_window, manifest)
        latest = [row.id for row in recent]
        responses = (each for _, each in documents(connection, "response", latest))
        requests = (each for _, each in documents(connection, "request", latest))
        window = Window(responses, chain.from_iterable(map(model.encoder.statements, requests)))
        comparison, scores = None, dict[str, monitoring.ShadowScore]()
        if shadow is not None:
            try:
                candidate = self._registry.other_version(manifest.name, shadow.version)
                comparison, scores = compare(
                    connection, manifest, shadow, candidate, recent, labelled.visits
                )
            except Exception as error:  # A broken candidate must not hide the active one's drift.
                log.error("shadow_failed", model=manifest.name, **describe(error))
                comparison = Comparison(version=shadow.version, since=shadow.since, status="faulty")
        groups = subgroups(connection, labelled.visits, model)
        live = went_live_at(model.folder.parent)
        measured = performance(labelled, manifest, live).model_copy(update={"subgroups": groups})
        moved = drift(window, recent, labelled, manifest)
        if (measured.observed_rate or 0) < manifest.target.base_rates[0]:
            for alarm in (each for each in moved.alarms if each.check == "event_rate"):
                alarm.message += since_live(live)
        report = Figures(
            model=manifest.name,
            version=manifest.version,
            computed_at=now,
            scored=self._scored(logged, now),
            performance=measured,
            drift=moved,
            shadow=comparison,
            other_versions=list(self._other_versions(model, connection)),
        )
        return report, scores

    def _scored(self, active: VersionLog, now: datetime) -> Scored:
        """By every version, as a promotion does not undo a model's refusals."""
        versions = {active.version, *self._registry.versions(active.model)}
        logs = [replace(active, version=version) for version in versions]
        hour, day = (
            sum(each.count(now - window, now, labelled=False)[0] for each in logs)
            for window in (HOUR, monitoring.KEPT)
        )
        return Scored(hour=hour, day=day, last_at=active.last_of_model())

    def _other_versions(self, model: Model, connection: Connection) -> Iterator[Performance]:
        name = model.manifest.name
        store, found = self._registry.store(name), 0
        for version in reversed(store.versions(name)):
            if version == model.manifest.version or found == MOST_OTHER_VERSIONS:
                continue
            with suppress(ModelError):
                manifest = read_manifest(store.folder(name, version))
                labelled = self._labelled(connection, manifest)
                if labelled.predictions or labelled.waiting:
                    found += 1
                    yield performance(labelled, manifest)


def _status(figures: Figures, now: Traffic, *, is_stale: bool) -> ReportStatus:
    if now.alarms:
        return "faulty" if now.status == "faulty" else "not_scoring"
    if is_stale:
        return "stale"
    if figures.performance.status == "degraded":
        return "degraded"
    return "drift" if figures.drift.status == "drift" else "ok"
