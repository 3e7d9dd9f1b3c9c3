"""One module for each case, with a `run(bench)` that yields its results as Markdown."""
