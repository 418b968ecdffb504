"""Accuracy tables. Each `tabulate_*` function yields a header, and then the rows."""
