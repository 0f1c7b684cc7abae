"""Reading and checking what a call is given."""
