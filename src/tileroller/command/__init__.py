"""What to compute: tracing a user's function, and the facts about its arguments that a kernel may rely on."""
