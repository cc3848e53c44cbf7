"""Speed and memory, measured on real clusters. Run them with `sudo scripts/benchmark`."""
