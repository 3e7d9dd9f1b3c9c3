"""The scenarios of the case `growth`, and their measurement."""
