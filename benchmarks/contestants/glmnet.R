# Cross-validates once for each line on standard input. Files hold raw doubles.
# cv.glmnet would fit the full path before the folds; here all six fits share the cores.
suppressMessages(library(glmnet))
settings <- commandArgs(trailingOnly = TRUE)
family <- settings[1]
alpha <- as.numeric(settings[2])
control <- list(thresh = as.numeric(settings[3]), maxit = 1e7)
workers <- as.integer(settings[4])

read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y")
X <- if (file.exists("starts")) {
  starts <- read("starts")
  Matrix::sparseMatrix(
    read("rows") + 1, p = starts, x = read("X"), dims = c(length(y), length(starts) - 1)
  )
} else {
  matrix(read("X"), nrow = length(y))
}
folds <- read("folds")
lambda <- read("lambda")

fit <- function(fold) {
  held <- folds == fold
  # It scales y for squared loss, which changes what an L2 penalty means.
  unit <- if (family == "gaussian" && alpha == 0) sqrt(mean((y[!held] - mean(y[!held]))^2)) else 1
  path <- glmnet(
    X[!held, ], y[!held], family,
    alpha = alpha, lambda = lambda * unit, standardize = FALSE, control = control
  )
  if (!any(held)) return(coef(path))
  eta <- predict(path, X[held, ])
  truth <- y[held]
  switch(family,
    gaussian = colMeans((eta - truth)^2),
    binomial = colMeans(log1p(exp(eta)) - truth * eta),
    poisson = colMeans(exp(eta) - truth * eta),
    multinomial = apply(eta, 3, function(e) {
      mean(log(rowSums(exp(e))) - e[cbind(seq_along(truth), truth + 1)])
    })
  )
}

each <- lapply
if (workers > 1) {
  options(socketOptions = "no-delay")
  cluster <- parallel::makeForkCluster(workers)
  each <- function(jobs, f) parallel::clusterApplyLB(cluster, jobs, f)
}

requests <- file("stdin", "r")
repeat {
  cat("ready\n")
  flush(stdout())
  if (length(readLines(requests, 1)) == 0) break
  thetas <- each(c(-1, unique(folds)), fit)[[1]]  # no row is in fold -1
  writeBin(unlist(lapply(c(thetas), as.vector), use.names = FALSE), "thetas")
}
