"""Schedules, background tool calls, and the other runs that no service of their own claims."""
