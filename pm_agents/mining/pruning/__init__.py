"""Which handoffs to exclude: adjusted effects, verdicts with error control, and the proposal."""
