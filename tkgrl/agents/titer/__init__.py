"""TITer (Sun et al., EMNLP 2021)."""
