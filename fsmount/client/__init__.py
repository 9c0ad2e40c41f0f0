"""What commands and tools do, by way of the mount and the control socket."""
