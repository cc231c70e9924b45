"""Check a call: its arguments become a `Geometry` and a `Reduction`, or an error that names one."""
