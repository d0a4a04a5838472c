"""`pixelfleet report`: runs as a page with figures and tables."""
