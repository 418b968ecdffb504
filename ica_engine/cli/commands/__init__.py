"""One module per subcommand, with the same name.

A module's docstring is the command's help. It has `add_arguments(parser)`, and `run(options)`,
which returns the exit status. Heavy libraries are imported inside `run`, to keep `--help` fast.
"""
