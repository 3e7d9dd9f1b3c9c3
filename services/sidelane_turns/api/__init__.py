"""The two wire formats of a turn: OpenAI Responses and Anthropic Messages."""
