# Serves one job for each line on standard input, and times it. Files hold raw doubles.
suppressMessages(library(glmnet))
settings <- commandArgs(trailingOnly = TRUE)
family <- settings[1]
alpha <- as.numeric(settings[2])
cores <- as.integer(settings[3])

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

held_out_loss <- function(eta, truth) {
  switch(family,
    gaussian = colMeans((eta - truth)^2),
    binomial = colMeans(log1p(exp(eta)) - truth * eta),
    poisson = colMeans(exp(eta) - truth * eta),
    multinomial = apply(eta, 3, function(e) {
      mean(log(rowSums(exp(e))) - e[cbind(seq_along(truth), truth + 1)])
    })
  )
}

fit <- function(fold, threshold) {
  held <- folds == fold
  # It scales y for squared loss, which divides the L2 part of the penalty by y's sd.
  unit <- if (family == "gaussian") sqrt(mean((y[!held] - mean(y[!held]))^2)) else 1
  total <- alpha + (1 - alpha) * unit
  path <- suppressWarnings(glmnet(
    X[!held, ], y[!held], family, alpha = alpha / total, lambda = lambda * total,
    standardize = FALSE, control = list(thresh = threshold, maxit = 1e7)
  ))
  result <- if (any(held)) held_out_loss(predict(path, X[held, ]), y[held]) else coef(path)
  list(result = result, length = length(path$lambda))
}

if (cores > 1) {
  options(socketOptions = "no-delay")
  cluster <- parallel::makeForkCluster(cores)
  # What cv.glmnet(parallel = TRUE) runs its folds with.
  foreach::setDoPar(function(loop, body, scope, data) {
    steps <- as.list(iterators::iter(loop))
    parallel::mclapply(steps, function(step) eval(body, step, scope), mc.cores = cores)
  })
}

# cv.glmnet would fit the full path before the folds; here all six fits share the cores.
paths <- function(workers, threshold) {
  jobs <- c(-1, unique(folds))  # no row is in fold -1
  fits <- if (workers > 1) {
    parallel::clusterApplyLB(cluster, jobs, fit, threshold)
  } else {
    lapply(jobs, fit, threshold)
  }
  list(thetas = fits[[1]]$result, shortest = min(sapply(fits, `[[`, "length")))
}

defaults <- function(workers) {
  chosen <- suppressWarnings(
    cv.glmnet(X, y, family = family, alpha = alpha, foldid = folds + 1, parallel = workers > 1)
  )
  list(thetas = coef(chosen, s = "lambda.min"), shortest = length(chosen$lambda))
}

serve <- function(words) {
  start <- Sys.time()
  done <- do.call(words[1], as.list(as.numeric(words[-1])))
  seconds <- as.numeric(Sys.time() - start, units = "secs")
  writeBin(unlist(lapply(c(done$thetas), as.vector), use.names = FALSE), "thetas")
  paste("done", seconds, done$shortest)
}

requests <- file("stdin", "r")
reply <- "ready"
repeat {
  cat(reply, "\n")
  flush(stdout())
  request <- readLines(requests, 1)
  if (length(request) == 0) break
  reply <- tryCatch(
    serve(strsplit(request, " ")[[1]]),
    error = function(error) paste("failed", gsub("\n", " ", conditionMessage(error)))
  )
}
