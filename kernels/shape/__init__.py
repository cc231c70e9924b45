"""Cut a call of known sizes into tiles, and fill its tables. This is compiled too."""
