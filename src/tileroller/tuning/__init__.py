"""Choosing schedules."""

from tileroller.tuning.defaults import Choice, choices

__all__ = ["Choice", "choices"]
