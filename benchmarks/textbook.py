"""Textbook markers of the groups in the benchmarks' tissues. This list is model-labelled.

It was written from general knowledge of each cell type or layer, before any selection was run.
"""

_OLIGODENDROCYTES = "Mbp Ermn Ttyh2 Opalin Gjc3 Sgk1 Lpar1 Mog Plp1"
_ENDOTHELIUM = "Fn1 Slco1a4 Cldn5 Pecam1 Flt1 Ly6a Klf4"
_MARKERS = {
    "visium_dlpfc": {
        "L1": "RELN AQP4 NDNF MT1G MT2A CLU GFAP MALAT1 FABP7",
        "L2": "HPCAL1 C1QL2 CUX2 LAMP5 SERPINE2 ENC1",
        "L3": "CARTPT MFGE8 ADCYAP1 HOPX ENC1 NEFM FREM3 HPCAL1",
        "L4": "RORB PVALB NEFH NEFM SYT2",
        "L5": "PCP4 TMSB10 TOX FEZF2 HTR2C TRABD2A",
        "L6": "CCK KRT17 CPLX3 CTGF NTNG2 TBR1",
        "WM": "MBP PLP1 MOBP MAG CNP",
    },
    "merfish_hypothalamus": {
        "Astrocyte": "Aqp4 Aldh1l1 Mlc1",
        "Inhibitory": "Gad1",
        "Excitatory": "Slc17a6",
        "Microglia": "Selplg Slc15a3",
        "Pericytes": "Myh11 Lmod1 Ace2",
        "OD Immature 1": "Pdgfra Traf4",
        **dict.fromkeys(["OD Mature 1", "OD Mature 2", "OD Mature 4"], _OLIGODENDROCYTES),
        **dict.fromkeys(["Endothelial 1", "Endothelial 2", "Endothelial 3"], _ENDOTHELIUM),
    },
    "merfish_lung": {
        "Lymphocyte": "CD3D CD3E CD3G CD2 TRAC PTPRC CD8A MS4A1",
        "Epithelial": "EPCAM CDH1 KRT8 KRT18 KRT19 MUC1",
        "Fibroblast": "COL1A1 COL1A2 FN1 PDGFRA DCN LUM FAP ACTA2 COL5A1",
        "Myeloid": "CD14 CD68 CD163 LYZ C1QC CSF1R FCGR3A CYBB",
        "Vascular": "PECAM1 VWF CDH5 PLVAP CLDN5 COL4A1",
        "Plasma": "MZB1 XBP1 JCHAIN DERL3 CD79A POU2AF1",
        "Mast": "KIT CPA3 TPSAB1 CTSG",
    },
    "st_arthritis": {
        "Infiltrate": "CD52 MS4A1 LTB CXCL13 CCL19 CD74 PTPRC",
        "Collagenous/Adipose tissue": "FABP4 ADIPOQ PLIN1 COL1A1 DCN",
        "Synovial cell hyperplasia": "PRG4 MMP3 FN1 CLIC5 MMP1",
    },
    "st_olfactory_bulb": {
        "1: Granular Cell Layer": "Penk Nrgn Pcp4 Kcnb1 Camk2b Gng4",
        "2: Mitral Cell Layer": "Doc2g Cdhr1 Slc17a7 Reln Tbx21",
        "4: Glomerular Layer": "Th Calb2 Trh Cck Nrsn1",
        "5: Olfactory Nerve Layer": "S100a5 Omp Fabp7 Apod Kctd12",
    },
    "starmap": {
        "Astro": "Aqp4 Gfap Mlc1",
        "Oligo": "Mbp Mog Enpp2 Plp1",
        "Endo": "Flt1 Bsg Cldn5",
        "Smc": "Mgp Myh11 Acta2",
        "SST": "Sst",
        "VIP": "Vip",
        "NPY": "Npy",
        "Reln": "Reln",
        "Lhx6": "Lhx6 Pvalb",
        **dict.fromkeys(["L2/3", "eL2/3"], "Cux2 Lamp5 Nov Otof"),
        "L5": "Fezf2 Etv1 Tcerg1l Bcl11b Deptor",
        **dict.fromkeys(["L6", "eL6-1", "eL6-2"], "Syt6 Foxp2 Ctgf Pcp4 Rprm Sla"),
    },
    "cosmx_lung": {
        "Stroma": "COL1A1 COL1A2 COL3A1 DCN LUM",
        "Tumour": "KRT5 KRT17 KRT19 KRT8 EPCAM CEACAM6 S100A2",
    },
}


def textbook_markers(tissue):
    """For each group that has any, those that the tissue's panel holds."""
    groups = next((v for start, v in _MARKERS.items() if tissue.name.startswith(start)), {})
    found = {g: set(genes.split()) & set(tissue.adata.var_names) for g, genes in groups.items()}
    return {group: genes for group, genes in found.items() if genes}
