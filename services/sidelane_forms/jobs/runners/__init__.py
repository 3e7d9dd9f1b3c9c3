"""One module per step type. Its `run_step` returns True if the step succeeded."""
