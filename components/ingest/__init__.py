"""The ingest step, and how it audits, deduplicates and splits."""
