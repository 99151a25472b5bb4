"""Audits as background jobs: each runs in its own low-priority process, and lives in its own folder."""
