"""Reading CSV, TSV, JSON Lines and Parquet files in pieces."""
