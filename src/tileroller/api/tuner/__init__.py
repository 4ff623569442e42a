"""Finding the fastest schedule by measuring."""

from tileroller.api.tuner.tuning import tune

__all__ = ["tune"]
