"""The pages. Each module here is imported, and declares its own with `page` and `form`."""
