"""Prometheus metrics: counted as requests pass, and summarised when scraped."""

from instantforget_service.metrics.counters import Metrics

__all__ = ["Metrics"]
