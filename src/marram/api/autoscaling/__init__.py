"""The Auto Scaling groups behind managed node groups."""
