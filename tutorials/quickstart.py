"""Select genes on a synthetic Visium-like section, and compare them with the truth."""

import spatialising as sp

# Four domains with three markers each, among decoy genes that are merely smooth in space.
adata = sp.sim.tissue(n_obs=3000, n_genes=1000, n_decoys=100, fold_change=3)
print(f"{adata.n_obs} spots, {adata.n_vars} genes: {adata.var['kind'].value_counts().to_dict()}")

sp.tl.ising_select(adata, "domain", k=6)  # the domains were simulated with six neighbours

genes = sp.get.ising_genes(adata).join(adata.var[["kind", "marker_of"]], on="gene")
genes["truth"] = ("marker of " + genes["marker_of"].astype(object)).fillna(genes["kind"])
print("\nSelected genes (a positive coefficient means higher in the group):")
print(genes[["group", "gene", "coef", "se", "truth"]].round(2).to_string(index=False))

groups = adata.uns["ising"]["groups"].assign(true_beta=adata.uns["truth"]["beta"])
print("\nThe coupling between neighbours:")
print(groups[["group", "n_obs", "beta", "beta_se", "true_beta"]].round(2).to_string(index=False))

sp.tl.ising_select(adata, "domain", max_beta=0, key_added="lasso")
found = adata.var.groupby("kind", observed=True)[["ising_selected", "lasso_selected"]].sum()
print("\nGenes selected with the neighbour term, and by a plain lasso:")
print(found.to_string())
