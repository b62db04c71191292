"""What every step builds on: artifacts, files, storage and progress."""
