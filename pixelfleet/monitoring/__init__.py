"""What the user sees of a run: metrics in Parquet and W&B, and progress on the terminal."""
