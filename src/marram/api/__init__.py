"""AWS operations: shapes in, records changed, shapes out."""
