"""One module per command.

Its docstring is the help line. It defines `add_arguments(parser)` and `execute(arguments)`, which
returns the exit status and imports what it needs itself, to keep `cosal --help` quick.
"""
