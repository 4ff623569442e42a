"""The kernel graph, and the tools that passes rewrite it with."""
