"""What happened, and why: the audit log, events, metrics and `marram explain`."""
