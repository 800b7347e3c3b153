"""The explorer and the JSON API, over the runs that `tkgrl serve` was started with."""
