"""Squared loss with the L2 penalty: one decomposition a fold serves every λ and target."""
