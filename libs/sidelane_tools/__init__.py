"""The cached tool catalog, and the pipeline through which every tool call passes."""
