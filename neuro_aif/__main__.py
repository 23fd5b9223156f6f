from neuro_aif.cli import main

main()
