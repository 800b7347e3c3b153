"""What the commands share: parsing, printing and short errors."""
