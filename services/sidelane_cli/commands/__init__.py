"""The commands, each module of which is listed in `main.COMMANDS`.

Every module is imported at each start, so heavy imports are `lazy`.
"""
