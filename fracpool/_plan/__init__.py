"""Plan a checked call: `schedule.make_plan` chooses its kernels, and writes what they read."""
