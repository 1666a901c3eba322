"""The commands. They parse, call and print, and nothing else."""
