"""What each screen of the explorer shows: its template, and the values for that."""
