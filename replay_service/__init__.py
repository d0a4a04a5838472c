"""The chunk format, the Redis and in-memory stores, and the Parquet archive."""
