"""What every other folder stands on: errors, limits, settings, files, devices and processes."""
