"""The controller, which does the work of a CSI controller plugin and of its sidecars."""
