"""What a race shows: its table, its figures and its page."""
