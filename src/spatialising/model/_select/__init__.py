"""Selection: the penalised path, its criterion, the refit and its stability."""
