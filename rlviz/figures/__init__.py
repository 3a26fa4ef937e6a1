"""Arrays in, Plotly figures out. A figure is a plain dict, which is many times quicker to build than a go.Figure."""
