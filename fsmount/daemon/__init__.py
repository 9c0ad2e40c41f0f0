"""The process that serves one store: the mount, its timers and the control socket."""
