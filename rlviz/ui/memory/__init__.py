"""The Memory page: a module for each view, and for the parts that the views share."""
