"""The node plugin, which formats and mounts the volumes that are attached to its node."""
