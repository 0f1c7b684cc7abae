# limma-voom on pseudobulk counts, as its user's guide has it. Prints its seconds, then the p-values.
suppressMessages(library(limma))
files <- commandArgs(TRUE)
counts <- t(as.matrix(read.csv(files[1], header = FALSE)))
design <- as.matrix(read.csv(files[2], header = FALSE))
start <- proc.time()[["user.self"]]
fit <- eBayes(lmFit(voom(counts, design), design))
cat(proc.time()[["user.self"]] - start, fit$p.value[, ncol(design)], sep = "\n")
