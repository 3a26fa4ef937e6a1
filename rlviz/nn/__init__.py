"""Networks, and the step that trains them."""
