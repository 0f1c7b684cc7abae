from ._ising_beta import ising_beta as ising_beta
from ._ising_denoise import ising_denoise as ising_denoise
from ._ising_panel import ising_panel as ising_panel
from ._ising_select import ising_select as ising_select
from ._ising_stability import ising_stability as ising_stability
from ._rank_genes_groups import rank_genes_groups as rank_genes_groups
from ._recluster import recluster as recluster
from ._score_panel import score_panel as score_panel
