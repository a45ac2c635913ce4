"""What each stage decides, without any I/O. procs/stages/ has the loops that run these cores."""
