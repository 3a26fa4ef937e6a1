"""Policy gradient, with or without a recurrent layer."""
