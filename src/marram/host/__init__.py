"""Makes this host match the records, and records what it observes."""
