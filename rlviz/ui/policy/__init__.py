"""The Policy page's parts."""
