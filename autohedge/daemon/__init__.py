"""Scheduler, lifecycle, logs, alerts and health."""
