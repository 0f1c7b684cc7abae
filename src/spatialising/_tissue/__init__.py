"""The geometry of a tissue: its neighbour graph and its partition. It knows no genes."""
