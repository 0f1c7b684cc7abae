from ._select import fit_potts as fit_potts
