"""`pixelfleet study`: tasks x variants x seeds."""
