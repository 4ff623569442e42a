"""What to compute: tracing a user's function, and the facts about its arguments that a kernel may rely on."""

from tileroller.command import products

__all__ = ["products"]  # `Value` reaches it through the package, since each needs the other
