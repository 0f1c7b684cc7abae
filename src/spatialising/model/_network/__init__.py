"""Labels on a network without genes (paper 2): the coupling, its influence and the sampler."""
