"""Schedules: their storage, and the submission of one run for each due time."""
