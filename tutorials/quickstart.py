"""Find marker genes on a synthetic Visium-like section, and compare them with the truth."""

import scanpy as sc

import spatialising as sp

# Four domains with three markers each, among decoy genes that are merely smooth in space.
adata = sp.sim.tissue(n_obs=3000, n_genes=1000, n_decoys=100, fold_change=3)

# Which genes differ? Wilcoxon takes the spots as independent, so smooth genes convince it.
sp.tl.rank_genes_groups(adata, "domain", key_added="spatialising")
sc.tl.rank_genes_groups(adata, "domain", method="wilcoxon", key_added="Wilcoxon")
for test in ("spatialising", "Wilcoxon"):
    higher = sc.get.rank_genes_groups_df(adata, None, key=test, pval_cutoff=0.05, log2fc_min=0)
    adata.var[test] = adata.var_names.isin(higher["names"])
kinds = adata.var.groupby("kind", observed=True)
print("Genes that are higher in some domain, at a false discovery rate of 5%:")
print(kinds[["spatialising", "Wilcoxon"]].sum().assign(out_of=kinds.size()).to_string())

# Which few of them are enough?
sp.tl.ising_select(adata, "domain")
print("\nEach domain's selected genes, the best first:")
for domain, genes in sp.get.markers(adata).items():
    print(f"{domain}:", *genes)
