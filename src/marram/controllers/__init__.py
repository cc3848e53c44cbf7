"""Cloud-wide reconcilers. They change records, and never a host."""
