"""Engines run a module on prepared inputs. They only compile: none has maths of its own."""

from instantforget.engines.base import Engine
from instantforget.engines.cache import default_cache
from instantforget.engines.choice import ENGINES, MOST_LANES, Program, start_engine
from instantforget.engines.probes import probe_inputs

__all__ = ["ENGINES", "MOST_LANES", "Engine", "Program", "default_cache", "probe_inputs", "start_engine"]
