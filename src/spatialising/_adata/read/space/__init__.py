"""Where cells lie: coordinates, slides, a given graph, and the slides' images."""
