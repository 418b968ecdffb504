"""Detection of the rows of a recording that hold artifacts instead of sources."""
