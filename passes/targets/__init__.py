"""The table of chips, and what each vendor spells differently."""
