"""Keeps each model's report fresh, away from the path of any prediction."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import chain

from service.db import ids, refusals, snapshots
from service.db.database import Database
from service.db.engine import Connection
from service.db.logged import VersionLog, documents
from service.errors import ModelError, RefusalError
from service.inference.model import Model, read_manifest
from service.inference.network.manifest import Manifest
from service.inference.store.versions import Shadow
from service.logs import describe, log
from service.monitoring.drift import Window, drift
from service.monitoring.performance import performance
from service.monitoring.report import Comparison, Performance, Report
from service.monitoring.shadow import compare
from service.monitoring.subgroups import subgroups
from service.monitoring.traffic import traffic
from service.origins import unreal_origins
from service.outcomes import visits
from service.serving.registry import Registry
from service.settings import Settings

OLDEST_SECONDS = 55
MOST_OTHER_VERSIONS = 8


class Monitor:
    def __init__(self, settings: Settings, registry: Registry, database: Database) -> None:
        self._settings, self._registry, self._database = settings, registry, database
        self._reports: dict[str, tuple[str, Report]] = {}  # By model: the setup, and its report.
        self._renewing = asyncio.Lock()
        self._refused: defaultdict[refusals.ModelVersion, Counter[str]] = defaultdict(Counter)

    def count_refusal(self, name: object, code: str) -> None:
        """`name` is whatever the request gave as its model. Only a served one is kept."""
        model = self._registry.active.get(name) if isinstance(name, str) else None
        self._refused[(model.manifest.name, model.manifest.version) if model else None][code] += 1

    async def save_refusals(self) -> None:
        if not (self._refused and self._database.writable):
            return
        counts, self._refused = self._refused, defaultdict(Counter)
        try:
            await self._database.writer.run(partial(refusals.add, counts=counts))
        except RefusalError:  # They wait for the database to come back.
            for whose, codes in counts.items():
                self._refused[whose] += codes

    def current(self) -> list[Report]:
        """Those at hand. A scrape asks nothing of the database."""
        return [report for model in self._registry.active.values() if (report := self._held(model))]

    async def report(self, model: Model) -> Report:
        await self._fetch(model)
        if (report := self._held(model, OLDEST_SECONDS)) is None:
            async with self._renewing:
                report = self._held(model, OLDEST_SECONDS) or await self._renew(model)
        return report

    async def poll(self) -> None:
        for model in self._registry.active.values():
            seconds = self._pause(model)
            if self._held(model, seconds) or not self._database.writable:
                continue
            try:
                await self._fetch(model)
                claim = partial(snapshots.claim, setup=self._setup(model), seconds=seconds)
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

    def _held(self, model: Model, seconds: float = float("inf")) -> Report | None:
        setup, report = self._reports.get(model.manifest.name, (None, None))
        if report is None or setup != self._setup(model):
            return None
        return report if (ids.now() - report.computed_at).total_seconds() < seconds else None

    async def _fetch(self, model: Model) -> None:
        held, setup = self._held(model), self._setup(model)
        newer = partial(snapshots.newer, setup=setup, than=held.computed_at if held else None)
        if text := await self._database.reader.run(newer):
            # One that another release wrote may not fit, and is soon replaced.
            with suppress(ValueError):
                self._reports[model.manifest.name] = setup, Report.model_validate_json(text)

    async def _renew(self, model: Model) -> Report:
        setup, shadow = self._setup(model), self._shadow(model)
        await self.save_refusals()
        report, scores = await self._database.monitor.run(partial(self._compute, model, shadow))
        self._reports[model.manifest.name] = setup, report

        def save(connection: Connection) -> None:
            snapshots.save(connection, setup, report.computed_at, report.model_dump_json())
            if shadow:
                snapshots.save_shadow_scores(connection, shadow.version, scores)

        with suppress(RefusalError):
            await self._database.writer.run(save)
        return report

    def _log(self, connection: Connection, manifest: Manifest) -> VersionLog:
        left_out = unreal_origins(replays_count=self._settings.monitor_replays)
        return VersionLog(connection, manifest.name, manifest.version, left_out)

    def _labelled(self, connection: Connection, manifest: Manifest) -> visits.Labelled:
        days = self._settings.performance_days
        return visits.labelled(self._log(connection, manifest), manifest, ids.now(), days)

    def _compute(
        self, model: Model, shadow: Shadow | None, connection: Connection
    ) -> tuple[Report, dict[str, snapshots.ShadowScore]]:
        settings, manifest, now = self._settings, model.manifest, ids.now()
        labelled, since = self._labelled(connection, manifest), now - timedelta(settings.drift_days)
        logged = self._log(connection, manifest)
        recent = visits.recent(logged, since, settings.drift_window, manifest)
        latest = [row.id for row in recent]
        responses = (each for _, each in documents(connection, "response", latest))
        requests = (each for _, each in documents(connection, "request", latest))
        window = Window(responses, chain.from_iterable(map(model.encoder.statements, requests)))
        comparison, scores = None, dict[str, snapshots.ShadowScore]()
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
        report = Report(
            model=manifest.name,
            version=manifest.version,
            computed_at=now,
            traffic=traffic(self._log(connection, manifest), now, settings.silent_hours),
            performance=performance(labelled, manifest).model_copy(update={"subgroups": groups}),
            drift=drift(window, recent, labelled, manifest),
            shadow=comparison,
            other_versions=list(self._other_versions(model, connection)),
        )
        return report, scores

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
