"""What each tool stores, and reading it back."""
