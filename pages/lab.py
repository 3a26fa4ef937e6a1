from rlviz.ui.chart import signal_chart
from rlviz.ui.live import live
from rlviz.ui.shell import page_run

live(signal_chart)(page_run(), "return", smooth=True)
