"""Atomic apply, and export, of many declarations."""
