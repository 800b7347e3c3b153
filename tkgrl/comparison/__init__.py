"""Setting runs side by side: their entries, statistics, tables and plots."""
