"""The I/O that a form may perform: HTTP, databases, files, DNS, SSH and custom functions."""
