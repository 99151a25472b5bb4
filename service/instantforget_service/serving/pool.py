"""The served models by name, and their replacement without a pause."""

import asyncio
import gc
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from instantforget import Bundle
from instantforget.errors import BundleError
from instantforget_service.errors import ConfigurationError, Conflict, NotFound
from instantforget_service.metrics import Metrics
from instantforget_service.serving.model import ServedModel, open_bundle
from instantforget_service.serving.threads import deferential_threads, trim_heap
from instantforget_service.settings import Settings
from instantforget_service.state.changes import SharedState

log = logging.getLogger(__name__)


def bundle_names(paths: list[Path]) -> dict[str, Path]:
    # Not resolved: a link named `current` keeps its name, and a reload follows where it points now.
    named = {os.path.basename(os.path.abspath(path)): path.absolute() for path in paths}  # noqa: PTH100, PTH119
    if len(named) < len(paths):
        raise ConfigurationError("bundles are served under their folders' names, so those must differ")
    return named


def return_memory() -> None:
    """Compiling leaves garbage in cycles."""
    gc.collect()
    trim_heap()


class ModelPool:
    def __init__(self, settings: Settings, metrics: Metrics, state: SharedState) -> None:
        self.on_lost_gpu: Callable[[], None] = lambda: None
        """For whoever owns the process to replace."""
        self._state = state
        self._settings = settings
        self._metrics = metrics
        self.paths = bundle_names(settings.bundles)
        self._loader = deferential_threads(1, "loader")
        self._models = {
            name: self._loader.submit(self._serve, name, self._open(name)).result() for name in self.paths
        }
        self._default = next(iter(self.paths))
        self._reloading = asyncio.Lock()
        for model in self:
            if fault := self._unreachable_fpr(model.bundle):
                log.warning("Model %s flags more than was asked: %s", model.name, fault)

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(list(self._models.values()))

    @property
    def is_live(self) -> bool:
        return not any(model.is_beyond_repair for model in self)

    @property
    def is_ready(self) -> bool:
        return all(model.ready for model in self)

    def get(self, name: str | None) -> ServedModel:
        if model := self._models.get(self._default if name is None else name):
            return model
        raise NotFound(f"no such model; this server has {', '.join(self._models)}")

    async def reload(self, name: str) -> ServedModel:
        """Reads the bundle's folder again. Requests under way finish on the model they began with."""
        async with self._reloading:
            old = self.get(name)
            try:
                bundle = await asyncio.to_thread(self._open, name)
                if bundle.digest == old.bundle.digest:
                    return old
                if fault := self._unreachable_fpr(bundle):
                    raise BundleError(fault)
                if (fpr := bundle.manifest.fpr) > old.bundle.manifest.fpr:
                    log.warning(
                        "The new bundle of %s raises the FPR of streams that set none to %g", name, fpr
                    )
                self._models[name] = await asyncio.wrap_future(self._loader.submit(self._serve, name, bundle))
            except Exception as error:  # whatever is wrong with the new bundle, the old one must live
                log.error("Model %s keeps its bundle, because the new one is bad: %s", name, error)
                raise Conflict(f"the new bundle is bad, and the old one is still serving: {error}") from error
            while old.requests:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            old.close()
            del old
            await asyncio.sleep(0.02)  # for its threads to end
            await asyncio.to_thread(return_memory)
            return self._models[name]

    def close(self) -> None:
        for model in self:
            model.close()
        self._loader.shutdown()

    def _unreachable_fpr(self, bundle: Bundle) -> str | None:
        for name, stream in self._state.streams.items():
            if shortfall := bundle.clean_scores.shortfall(stream.fpr):
                return f"stream {name} has an FPR of {stream.fpr:g}, and the bundle has {shortfall}"
        return None

    def _open(self, name: str) -> Bundle:
        return open_bundle(self.paths[name], self._settings)

    def _serve(self, name: str, bundle: Bundle) -> ServedModel:
        model = ServedModel(
            name,
            self.paths[name],
            bundle,
            self._settings,
            self._metrics,
            self._loader,
            lambda: self.on_lost_gpu(),
        )
        facts = {"model": name, "engine": model.predictor.engine.description, "digest": bundle.digest}
        log.info("Model loaded", extra={"facts": facts})
        return model
