"""Reading a trained agent's behaviour by playing it: the doctor's findings about it, and a summary of its policy."""
