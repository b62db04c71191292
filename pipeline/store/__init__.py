"""The workspace on disk or on object storage, and its cache of finished steps."""
