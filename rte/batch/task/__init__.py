"""A task under any scheduler: its program, variables and output, and what watches over it."""
