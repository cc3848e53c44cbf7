"""The pod of the marram-sync add-on."""
