"""One folder for each agent, listed in `registry`. Agents know no files and no screens."""
