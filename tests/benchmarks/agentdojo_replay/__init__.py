"""Replays AgentDojo through Sidelane. `replay.py` runs in a virtual environment of its own."""
