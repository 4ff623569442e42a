"""Element types and reference arithmetic on the host."""
