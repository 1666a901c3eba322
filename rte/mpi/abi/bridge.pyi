"""It has no names: importing it attaches libmpi to the runtime."""
