"""Arrays, devices and launches."""
