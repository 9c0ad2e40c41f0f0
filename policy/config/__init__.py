"""From HCL text to a checked `Config`."""
