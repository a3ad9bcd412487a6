"""Commands for `--runner`. Each is one file that imports nothing of Bitwright's, so it can be copied to a device."""
