"""Loading, validation and compilation of form files."""
