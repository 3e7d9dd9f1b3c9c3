"""The steps of the demo, which are listed in `demo.STEPS`."""
