"""What the controllers that run as pods share."""
