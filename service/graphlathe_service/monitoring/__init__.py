"""Logs and metrics. See docs/monitoring.md."""
