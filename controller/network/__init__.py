"""Link states and drains, and the plan that follows from them."""
