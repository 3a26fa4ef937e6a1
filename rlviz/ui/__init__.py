"""The dashboard's parts. Its server imports neither PyTorch nor an environment's code."""
