# Time glmnet on the problem in a folder: Rscript glmnet_path.R FOLDER REPEATS
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
read <- function(name, type = "double") readBin(name, type, file.size(name) / 4)
y <- read("y")
weights <- c(0, read("weights"))
X <- new("dgRMatrix",
  p = read("pointers", "integer"), j = read("indices", "integer"), x = read("values"),
  Dim = c(length(y), length(weights) - 1L)
)
votes <- read("votes")
# Its coefficients are twice ours, and it rescales the weights to average 1.
lambdas <- read("lambdas") / 2 * mean(weights)

peak_megabytes <- function() {
  as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE))) * 1024e-6
}
invisible(gc())
cat(5, file = "/proc/self/clear_refs")
before <- peak_megabytes()
seconds <- replicate(as.integer(arguments[2]), system.time(
  fit <<- glmnet(cbind(votes, as(X, "CsparseMatrix")), y > 0, "binomial",
    lambda = lambdas, penalty.factor = weights, standardize = FALSE
  )
)[["elapsed"]])
cat(min(seconds), peak_megabytes() - before)
writeBin(as.vector(as.matrix(coef(fit))) / 2, "solution")
