"""Engines run a module on prepared inputs. They only compile: none has maths of its own."""

from instantforget.engines.base import Engine
from instantforget.engines.choice import ENGINES, probe_inputs, start_engine

__all__ = ["ENGINES", "Engine", "probe_inputs", "start_engine"]
