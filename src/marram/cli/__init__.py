"""The commands. They reach the service through its public API."""
