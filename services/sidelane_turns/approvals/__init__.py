"""Tool calls of a turn that wait for an approval.

A held call first gets an error result, so the conversation is always valid. The turn then ends or
is suspended. After the decision it is called again under a derived id, and the model sees only the
original call with the final result.
"""
