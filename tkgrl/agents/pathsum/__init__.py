"""PathSum: a walk policy whose forecast is summed exactly over all of its paths."""
