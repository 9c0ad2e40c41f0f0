"""Facts about this machine: places, mounts and processes."""
