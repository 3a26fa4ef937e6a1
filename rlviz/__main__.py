from rlviz.cli import main

main()
