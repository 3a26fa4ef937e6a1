"""The dashboard. Start it with `rlviz`, or with `streamlit run app.py`."""

from rlviz.ui import shell

shell.main()
