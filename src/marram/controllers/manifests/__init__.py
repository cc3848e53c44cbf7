"""The manifests of the built-in add-ons."""
