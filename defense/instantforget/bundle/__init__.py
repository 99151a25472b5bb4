"""A bundle is a frozen model and its calibration, in memory or as a folder."""

from instantforget.bundle.bundle import Bundle
from instantforget.bundle.folder import check_destination, read_manifest, stated_digest
from instantforget.bundle.manifest import CalibrationReport, Manifest

__all__ = ["Bundle", "CalibrationReport", "Manifest", "check_destination", "read_manifest", "stated_digest"]
