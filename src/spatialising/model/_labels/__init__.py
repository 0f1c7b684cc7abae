"""Labels as unknowns: their noise, their repair and their prediction."""
