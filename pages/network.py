from rlviz.ui.shell import page_run

run = page_run()
