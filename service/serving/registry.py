"""The models that this worker serves, kept in step with the models folder."""

import asyncio
from contextlib import suppress
from functools import lru_cache

from aminet.errors import ModelError, RefusalError
from aminet.model.scorer import Model
from aminet.model.store import DEMOS, ModelStore, Shadow, stores_in
from service.logs import log
from service.metrics import Metrics
from service.settings import Settings

PINNED_VERSIONS = 16


class Registry:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        # Replaced whole, never changed in place, because requests read it from another thread.
        self.active: dict[str, Model] = {}
        self.shadows: dict[str, Shadow | None] = {}
        self.silent: dict[str, bool] = {}
        self._stores: dict[str, ModelStore] = {}
        self.faults: dict[str, str] = {}
        self._stranded: dict[str, ModelStore] = {}  # Served, though their folder has gone.
        self._only_demos = True
        self._pinned = lru_cache(PINNED_VERSIONS)(lambda name, v: self._stores[name].load(name, v))

    @property
    def default(self) -> str | None:
        """Never a demo by accident: a real model rules that out, even if it fails or goes away."""
        if self._settings.default_model:
            return self._settings.default_model
        if self._only_demos and DEMOS[0] in self.active:
            return DEMOS[0]
        if len(self._stores) == len(self.active) == 1:
            name, model = next(iter(self.active.items()))
            return name if self._only_demos or not model.manifest.demo else None
        return None

    @property
    def ready(self) -> bool:
        wanted = self._settings.default_model
        return wanted in self.active if wanted else bool(self.active)

    @property
    def unloadable(self) -> list[str]:
        """Models of which no version could be loaded."""
        return sorted(self._stores.keys() - self.active.keys())

    def has(self, name: str) -> bool:
        """Whether it is in the models folder, loaded or not."""
        return name in self._stores

    def versions(self, name: str) -> list[str]:
        if name in self._stranded:
            return [self.active[name].manifest.version]
        return self._stores[name].versions(name)

    def store(self, name: str) -> ModelStore:
        return self._stores[name]

    async def get(self, name: str | None, version: str | None = None) -> Model:
        name = self.default if name is None else name
        model = self.active.get(name or "")
        if model is None:
            raise self._not_served(name)
        if version is None or version == model.manifest.version:
            return model
        return await asyncio.to_thread(self.other_version, model.manifest.name, version)

    def _not_served(self, name: str | None) -> RefusalError:
        served = ", ".join(self.active)
        if name in self._stores or not served:
            message = (
                "The model is not loaded, so it is scoring nobody. The log says why. "
                "Copy its version again, or roll back."
            )
            return RefusalError("model_unavailable", message)
        if name is None:
            return RefusalError("model_required", f"Name a `model`, out of: {served}.")
        return RefusalError("model_not_found", f"No such model. These are served: {served}.")

    def other_version(self, name: str, version: str) -> Model:
        if name not in self._stranded and version not in self.versions(name):
            raise RefusalError("version_not_found", f"{name} has no such version.")
        try:
            return self._pinned(name, version)
        except (ModelError, OSError) as error:
            log.error("pinned_version_failed", model=name, version=version, reason=str(error))
            raise RefusalError("model_unavailable", "That version cannot be loaded.") from None

    def refresh(self) -> None:
        """Load what has changed. A version takes traffic only once it has passed its check."""
        self._find_stranded()
        try:
            stores = stores_in(self._settings.models_dir) | self._stranded
        except OSError:
            if not self._stranded:
                raise
            stores = self._stores
        loaded = {
            name: self.active[name] if name in self._stranded else self._current(name, store)
            for name, store in stores.items()
        }
        active = {name: model for name, model in loaded.items() if model is not None}
        if withdrawn := self.active.keys() - active.keys():
            self._find_stranded()
            if withdrawn & self._stranded.keys():  # Their folder went during this very poll.
                return
        for name in self._stores.keys() - stores.keys():
            self.faults.pop(name, None)
            self._metrics.model_faulty.labels(name).set(0)
            log.warning("model_removed", model=name)
        if any(model is None or not model.manifest.demo for model in loaded.values()):
            self._only_demos = False
        for name, model in self.active.items():
            if active.get(name) is not model:
                self._metrics.model_active.labels(name, model.manifest.version).set(0)
        for name, model in active.items():
            self._metrics.start_version(name, model.manifest.version)
            self._metrics.model_active.labels(name, model.manifest.version).set(1)
        self._stores, self.active = stores, active

    def _find_stranded(self) -> None:
        """A folder that is gone, unreadable or empty is a lost mount, not a model withdrawn."""
        serving = {name: self._stores[name] for name in self.active}
        faults = {store.root: _fault_of(store) for store in serving.values()}
        stranded = {name: store for name, store in serving.items() if faults[store.root]}
        for name, store in stranded.items():
            self._metrics.model_faulty.labels(name).set(1)
            if name not in self._stranded:
                reason = f"{store.root} {faults[store.root]}. The loaded version keeps serving."
                log.error("models_folder_lost", model=name, reason=reason)
        if self._stranded and not stranded:
            log.info("models_folder_found")
        self._stranded = stranded
        self._metrics.models_folder_up.set(not stranded)

    def _current(self, name: str, store: ModelStore) -> Model | None:
        model, earlier = self.active.get(name), []
        failures = self._metrics.model_load_failures.labels(name)
        try:
            state = store.state(name)
            earlier, self.shadows[name] = state.previous[-1:], state.shadow
            self.silent[name] = state.silent
            if model is None or model.manifest.version != state.active:
                candidate = store.load(name, state.active)
                if model and candidate.manifest.demo and not model.manifest.demo:
                    raise ModelError(f"A demo may not take the place of the real model {name!r}.")
                model = candidate
                log.info("model_loaded", model=name, version=state.active)
            self.faults.pop(name, None)
        except ModelError as error:
            if self.faults.get(name) != str(error):
                self.faults[name] = str(error)
                failures.inc()
                log.error("model_load_failed", model=name, reason=str(error))
            # A worker that starts now must serve what the others kept serving.
            if model is None and earlier:
                with suppress(ModelError):
                    model = store.load(name, earlier[0])
        self._metrics.model_faulty.labels(name).set(name in self.faults)
        return model


def _fault_of(store: ModelStore) -> str | None:
    try:
        if store.names():
            return None
        return "holds no model" if store.root.is_dir() else "is not there"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
