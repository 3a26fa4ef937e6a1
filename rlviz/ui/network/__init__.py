"""The Network page's parts."""
