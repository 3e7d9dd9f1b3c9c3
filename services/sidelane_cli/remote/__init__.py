"""What the commands that talk to a running Sidelane share."""
