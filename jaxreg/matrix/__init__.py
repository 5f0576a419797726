"""X behind one interface, whether dense, sparse, on disk or on devices: products, columns, moments."""
