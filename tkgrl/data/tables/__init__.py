"""Event tables as people keep them: text files, workbooks, Parquet, data frames and tuples."""
