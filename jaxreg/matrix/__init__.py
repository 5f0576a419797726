"""X behind one interface, dense, sparse, on disk or on devices: products, columns, moments."""
